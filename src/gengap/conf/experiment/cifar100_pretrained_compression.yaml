# @package _global_
# The hundred classes, on a ConvNeXt-T with small images, which takes a tenth of the time.
defaults:
  - cifar10_pretrained_compression
  - override /data: cifar100
  - _self_

name: cifar100_pretrained_compression
model:
  backbone: timm/convnext_tiny.in12k_ft_in1k
  architecture: resize 64 backbone unit head
