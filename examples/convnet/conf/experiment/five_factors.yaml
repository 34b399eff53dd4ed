# @package _global_
# Do dropout, weight decay, batch size, the schedule and augmentation change my convnet's ED?
defaults:
  - override /data: custom
  - override /model: custom
  - override /optimizer: adamw

name: five_factors
output_dir: outputs/${name}
data:
  _target_: mydata.load
model:
  _target_: mynet.ConvNet
  dropout: 0.0
optimizer:
  lr: 0.01
trainer:
  max_epochs: 20
  evaluate_every: 5
  checkpoint_every: 5
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.dropout: 0.0,0.3
      optimizer.weight_decay: 0.0,0.1
      data.batch_size: 32,128
      scheduler: none,cosine
      data.augment: none,crop
      seed: 0,1
