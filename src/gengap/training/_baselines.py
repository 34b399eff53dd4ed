"""The callback for the capacity measures other than the effective dimension."""

from typing import Any

import pytorch_lightning as pl
import torch
from torch import nn

from gengap._batches import Shard
from gengap._errors import GengapError
from gengap._ranks import world_size
from gengap.fisher import Spectrum
from gengap.measures import baseline_measures, frobenius_norms
from gengap.training._measuring import MeasuringCallback


class BaselineMeasures(MeasuringCallback):
    """Computes and logs the measures of `gengap.measures.baseline_measures` after training.

    Args:
        model: The attribute of the module that holds its `nn.Sequential` network.
        every_n_epochs, data, options: As for `FisherSpectrum`.

    `history` holds the measures of each measured epoch.
    """

    def __init__(
        self,
        *,
        model: str = "model",
        every_n_epochs: int | None = None,
        data: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(every_n_epochs, False, data, options)
        self._model = model
        self._start: dict[str, torch.Tensor] = {}

    def remember_start(self, module: pl.LightningModule) -> None:
        """Take the present weights as θ₀. A fit does this itself, and checkpoints keep them."""
        stack = self._stack(module)
        frobenius_norms(stack)  # Refuses other kinds of network now, rather than after training.
        self._start = {name: w.detach().cpu().clone() for name, w in stack.named_parameters()}

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if trainer.global_step == 0:
            self.remember_start(pl_module)
        elif not self._start:
            raise GengapError(
                "The checkpoint holds no start weights, as it was written without this callback. "
                "Train from the start, or call remember_start on the untrained module."
            )
        super().on_train_start(trainer, pl_module)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"start": self._start}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._start = state_dict["start"]

    def _stack(self, module: pl.LightningModule) -> nn.Module:
        try:
            return module.get_submodule(self._model)
        except AttributeError:
            raise GengapError(
                f"{type(module).__name__} has no network under {self._model!r}. Name the attribute "
                "that holds it: BaselineMeasures(model='net')."
            ) from None

    def _use(
        self, spectrum: Spectrum, module: pl.LightningModule, shard: Shard, epoch: int
    ) -> dict[str, float]:
        stack, seed = self._stack(module), self._options.get("seed", 0)
        return baseline_measures(
            stack, shard, self._start, spectrum, seed=seed, distributed=world_size() > 1
        )
