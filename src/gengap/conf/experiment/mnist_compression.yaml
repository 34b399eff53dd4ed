# @package _global_
# A kernel head on histograms of edge directions, by sample compression.
defaults:
  - override /data: mnist
  - override /model: layers
  - override /callbacks: none
  - override /pacbayes: compression

name: mnist_compression
stages: [certify]
model:
  architecture: straighten 0.5 0.5 edges 16 0.5 16 pool 6 0.5 power 0.25 head
