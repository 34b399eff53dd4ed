# @package _global_
# The convolutional network at the centre of the study of measures.
defaults:
  - /experiment/study/mlp
  - override /model: resnet
  - _self_

name: study_conv
model:
  width: 8
  depth: 1
optimizer:
  lr: 0.05
