# @package _global_
# A kernel head on random filters of whitened patches, by sample compression.
defaults:
  - override /data: fashion_mnist
  - override /model: layers
  - override /callbacks: none
  - override /pacbayes: compression

name: fashion_compression
stages: [certify]
model:
  architecture: >-
    power 0.5 pad 2 patches 5 1 1 normalize 0.125 random 64 1 rectify 0.125
    pool 6 0.5 power 0.5 center 1 unit mirror head
