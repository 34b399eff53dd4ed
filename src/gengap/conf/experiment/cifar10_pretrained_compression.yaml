# @package _global_
# A kernel head on a frozen ConvNeXt-T from ImageNet, by sample compression.
defaults:
  - override /data: cifar10
  - override /model: pretrained
  - override /callbacks: none
  - override /pacbayes: compression

name: cifar10_pretrained_compression
stages: [certify]
model:
  backbone: timm/convnext_tiny.in12k_ft_in1k
  architecture: resize 128 backbone unit head
