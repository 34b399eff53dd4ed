# @package _global_
# The hundred classes, with smaller images, which take half the time.
defaults:
  - cifar10_pretrained_compression
  - override /data: cifar100
  - _self_

name: cifar100_pretrained_compression
model:
  architecture: resize 160 backbone unit head
