# @package _global_
# Bits for each token of a new query, from distilgpt2 with its biases and gains fine-tuned.
# data.root holds CLINC150's in-scope queries as train.csv and test.csv, with the column text.
defaults:
  - override /data: text
  - override /task: language
  - override /model: causal_lm
  - override /optimizer: adam
  - override /callbacks: none
  - override /pacbayes: follow_trainer

name: clinc_language
stages: [certify]
data:
  text: text
  batch_size: 16
model:
  backbone: distilbert/distilgpt2
bound:
  smoothing: 0.01
trainer:
  max_epochs: 0
  evaluate_every: 100
pacbayes:
  k: null
  variance: 0.002
  rank: 0
  learn_scales: true
  posterior:
    epochs: 3
    learning_rate: 0.2
  candidates: 1
