# @package _global_
# One deterministic linear head on a frozen DINOv2.
defaults:
  - override /data: cifar10
  - override /model: pretrained
  - override /callbacks: none
  - override /pacbayes: drawn_head

name: cifar10_pretrained
stages: [certify]
data:
  batch_size: 256
model:
  backbone: facebook/dinov2-small
  architecture: resize 126 backbone unit head
trainer:
  max_epochs: 0
  evaluate_every: 10
pacbayes:
  posterior:
    epochs: 100
  rank: 256
