# @package _global_
# Bits for each byte of a new query, from a transformer with a data-free prior. gengap chooses the
# certificate's settings. data.root is that of clinc_language.
defaults:
  - override /data: text
  - override /task: language
  - override /callbacks: none
  - override /pacbayes: drawn

name: clinc_bytes
stages: [certify]
data:
  text: text
model:
  width: 16
  depth: 1
  heads: 1
trainer:
  evaluate_every: 100
pacbayes:
  budget: 40
