# @package _global_
# A kernel head on random filters of whitened patches, by sample compression.
defaults:
  - override /data: cifar10
  - override /model: layers
  - override /callbacks: none
  - override /pacbayes: compression

name: cifar10_compression
stages: [certify]
model:
  architecture: >-
    opponent 2 patches 3 1 1 normalize 0.25 random 256 1 rectify 0.09375
    pool 4 0.75 power 0.5 center 1 unit mirror head
