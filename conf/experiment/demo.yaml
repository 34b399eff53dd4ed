# @package _global_
# What bare `gengap` runs.
name: demo
model:
  width: 32
trainer:
  max_epochs: 60
