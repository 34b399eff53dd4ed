"""The callback for the capacity measures other than the effective dimension."""

import warnings
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

import pytorch_lightning as pl
import torch
from torch import nn

from gengap._batches import Shard
from gengap._errors import GengapError
from gengap._ranks import world_size
from gengap.fisher import Spectrum
from gengap.measures import Measure, Stream, compute_measures, isolated, select_measures
from gengap.training._lightning import network_of
from gengap.training._measuring import MeasuringCallback


class BaselineMeasures(MeasuringCallback):
    """Computes and logs the measures of `gengap.measures.compute_measures` after training.

    Args:
        model: The attribute of the module that holds its network; "" is the whole module. The
            default is `model`, or without one the network whose Fisher is taken.
        measures: As for `compute_measures`.
        every_n_epochs: As for `FisherSpectrum`, like `data` and `options`.

    `history` holds the measures of each measured epoch, and `reasons` why the latest NaNs are NaN.
    """

    def __init__(
        self,
        *,
        model: str | None = None,
        measures: Iterable[str | Measure] | None = None,
        every_n_epochs: int | None = None,
        data: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(every_n_epochs, False, data, options)
        self.reasons: dict[str, str] = {}
        self._model = model
        self._measures = select_measures(measures)
        self._start: dict[str, torch.Tensor] = {}

    def remember_start(self, module: pl.LightningModule) -> None:
        """Take the present weights as θ₀. A fit does this itself, and checkpoints keep them."""
        parameters = self._network(module).named_parameters()
        self._start = {name: weight.detach().cpu().clone() for name, weight in parameters}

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

    def _network(self, module: pl.LightningModule) -> nn.Module:
        try:
            return module.get_submodule("model" if self._model is None else self._model)
        except AttributeError:
            if self._model is None:
                return network_of(module)
            raise GengapError(
                f"{type(module).__name__} has no network under {self._model!r}. Name the attribute "
                "that holds it: BaselineMeasures(model='net')."
            ) from None

    def _use(
        self, spectrum: Spectrum, module: pl.LightningModule, shard: Shard, epoch: int
    ) -> dict[str, float]:
        network = self._network(module)
        if network is not (whole := network_of(module)):
            _check_same_predictions(network, whole, shard)
        result = compute_measures(
            network,
            shard,
            self._start or None,
            spectrum,
            self._measures,
            seed=self._options.get("seed", 0),
            distributed=world_size() > 1,
        )
        self.reasons = result.reasons
        return result.values


def _check_same_predictions(part: nn.Module, whole: nn.Module, shard: Shard) -> None:
    """A `forward` that prepares the inputs would leave the margins of `part` silently wrong."""
    for batch in islice(Stream(shard, distributed=False), 1):
        predictions = []
        for model in (part, whole):
            with isolated(model) as network, torch.no_grad(), suppress(RuntimeError):
                predictions.append(network(batch).log_softmax(dim=-1).flatten())
        if len(predictions) < 2 or not _are_close(*predictions):
            warnings.warn(
                "The module's forward does more than call its network, so the measures on data "
                "would see other predictions. Measure all of it: BaselineMeasures(model='').",
                stacklevel=1,
            )


def _are_close(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(first, second, atol=1e-4)
