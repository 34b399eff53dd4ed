# @package _global_
# A kernel head on a frozen ViT-S/16 from ImageNet, by sample compression.
defaults:
  - override /data: cifar10
  - override /model: pretrained
  - override /callbacks: none
  - override /pacbayes: compression

name: cifar10_pretrained_compression
stages: [certify]
model:
  backbone: timm/vit_small_patch16_224.augreg_in21k_ft_in1k
  architecture: resize 224 backbone unit head
