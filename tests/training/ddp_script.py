"""A user's script that trains on two processes, with the Lightning package that it is given."""

import sys
from importlib import import_module
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import gengap
from gengap.training import LocalEffectiveDimension

pl = import_module(sys.argv[1])


class Module(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3))

    def training_step(self, batch):
        return nn.functional.cross_entropy(self.model(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


torch.manual_seed(0)
data = TensorDataset(torch.randn(203, 6), torch.arange(203) % 3)
module, callback = Module(), LocalEffectiveDimension()
callbacks = [callback, pl.callbacks.EMAWeightAveraging(decay=0.9)]
options = {"accelerator": "cpu", "devices": 2, "strategy": "ddp", "logger": False}
trainer = pl.Trainer(max_epochs=2, callbacks=callbacks, enable_checkpointing=False, **options)
trainer.fit(module, DataLoader(data, 17, shuffle=True))
if trainer.is_global_zero:
    expected = gengap.local_effective_dimension(module.model, data).value
    Path("values").write_text(f"{callback.result.value} {expected}")
