# @package _global_
# A kernel head on a frozen MPNet, by sample compression. data.root holds CLINC150's in-scope
# queries as train.csv and test.csv, with the columns text and domain.
defaults:
  - override /data: text
  - override /model: pretrained
  - override /callbacks: none
  - override /pacbayes: compression

name: clinc_compression
stages: [certify]
data:
  text: text
  target: domain
  text_bytes: 512
model:
  backbone: sentence-transformers/all-mpnet-base-v2
  architecture: backbone head
