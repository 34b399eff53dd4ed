"""Metrics that are computed once an epoch."""

from collections.abc import Callable, Mapping

import pytorch_lightning as pl
import torch

from gengap._precision import ieee_arithmetic
from gengap._ranks import sum_over_ranks
from gengap.data import Examples, shard_of_examples
from gengap.training._evaluation import evaluating, shared_buffers


def publish(trainer: pl.Trainer, metrics: Mapping[str, float]) -> None:
    """Hand metrics to loggers and other callbacks.

    `LightningModule.log` would round them to float32, and refuses to work once training has ended.
    """
    for name, value in metrics.items():
        trainer.callback_metrics[name] = torch.tensor(value, dtype=torch.float64)
    for logger in trainer.loggers:
        logger.log_metrics(dict(metrics), step=trainer.global_step)


@torch.no_grad()
def error_rate(
    predict: Callable[[torch.Tensor], torch.Tensor], examples: Examples, device: torch.device
) -> float:
    """The fraction of `examples` whose highest logit is wrong. Every rank must call this."""
    counts = torch.zeros(2, dtype=torch.int64, device=device)
    for inputs, targets in shard_of_examples(examples):
        logits = predict(inputs.to(device))
        wrong = (logits.argmax(dim=1) != targets.to(device)) | logits.isnan().any(dim=1)
        counts[0] += wrong.sum()
        counts[1] += len(targets)
    errors, seen = sum_over_ranks(counts).tolist()
    if seen != len(examples):
        raise RuntimeError(f"The ranks saw {seen} examples between them, not {len(examples)}.")
    return errors / seen


class ErrorRates(pl.Callback):
    """Publishes the module's training and test error every few epochs."""

    def __init__(self, train: Examples, test: Examples, every_n_epochs: int) -> None:
        self.splits = {"train_error": train, "test_error": test}
        self.every_n_epochs = every_n_epochs

    def measure(self, module: pl.LightningModule) -> dict[str, float]:
        dtype = next(module.parameters()).dtype

        def predict(inputs: torch.Tensor) -> torch.Tensor:
            return module(inputs.to(dtype) if inputs.is_floating_point() else inputs)

        with evaluating(module), shared_buffers(module), ieee_arithmetic(module.device):
            return {name: error_rate(predict, x, module.device) for name, x in self.splits.items()}

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if (trainer.current_epoch + 1) % self.every_n_epochs == 0:
            publish(trainer, self.measure(pl_module))
