# @package _global_
# The same backbone and head for the hundred classes.
defaults:
  - cifar10_pretrained
  - override /data: cifar100
  - _self_

name: cifar100_pretrained
pacbayes:
  candidates: 256
