"""The network that a run trains, checked before any time is spent on it."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import nn

from gengap._errors import GengapError
from gengap._memory import require_memory
from gengap._precision import ieee_arithmetic
from gengap._seeds import seed_all
from gengap.data import Examples
from gengap.pacbayes.proof import refuse_unstored_draws
from gengap.runs.stages._run import Run
from gengap.runs.store import (
    load_foreign_weights,
    require_loadable,
    start_seed,
    stored_model,
    weights_dtype,
)
from gengap.tasks import Task
from gengap.training import evaluating

# The weights, their gradients, the optimizer's state, and a checkpoint's copy.
_COPIES_IN_TRAINING = 4
_SMALLER = "Make it smaller with model.width, model.depth or your own model's arguments."


def start_network(run: Run) -> nn.Module:
    """The configured network at its start weights, on the CPU."""
    config, data = run.config, run.data
    sample = _sample(run)
    shape = run.task.logits_shape(sample.targets, data.num_classes)
    if run.weights_from:
        require_loadable(run.weights_from, run.record.config["model"], data.input_shape, shape[-1])
    build = partial(stored_model, run.record.config["model"], data.input_shape, shape[-1])
    seed_all(seed := start_seed(config.seed))
    with _within_memory(_COPIES_IN_TRAINING if config.trainer.max_epochs else 2):
        network = build()
    if torch.initial_seed() != seed and not config.weights:
        warnings.warn(
            "The model sets torch's seed itself, so `seed` does not decide its start weights. "
            "Remove that call, or the spread over seeds leaves the start out.",
            stacklevel=1,
        )
    _check_batch_hooks(network)
    _check_outputs(network, run.task, sample, shape)
    if "holdout" in config.stages and config.model.name == "custom":
        refuse_unstored_draws(build, sample.inputs)
    if not any(parameter.requires_grad for parameter in network.parameters()):
        raise GengapError("The model has no trainable parameter. Give it a layer that can learn.")
    network.to(weights_dtype(run.record.config))
    if config.weights and not run.weights_from:
        load_foreign_weights(config.weights, network)
    check_network(run, network)
    return network


def check_network(run: Run, network: nn.Module) -> None:
    """Let the task refuse a network whose metrics would mean nothing."""
    inputs, weight = _sample(run).inputs, next(network.parameters())
    inputs = inputs.to(weight.device, weight.dtype if inputs.is_floating_point() else inputs.dtype)
    with torch.no_grad(), evaluating(network), ieee_arithmetic(weight.device):
        run.task.check_network(network, inputs)


def _sample(run: Run) -> Examples:
    return run.data.train.take(np.arange(min(2, len(run.data.train))))


@contextmanager
def _within_memory(copies: int) -> Iterator[None]:
    """Count parameters as they are registered, which is before their memory is first written."""
    sizes: dict[int, int] = {}

    def require(size: int) -> None:
        require_memory(
            copies * size, f"A model with {size / 1e9:,.1f} GB or more of weights", _SMALLER
        )

    def count(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        if not nn.parameter.is_lazy(parameter):
            sizes[id(parameter)] = parameter.nbytes
            require(sum(sizes.values()))

    try:
        with nn.modules.module.register_module_parameter_registration_hook(count):
            yield
    except (RuntimeError, GengapError) as error:
        if refused := re.search(r"tried to allocate (\d+) bytes", str(error)):
            require(sum(sizes.values()) + int(refused[1]))
        raise


def _check_batch_hooks(network: nn.Module) -> None:
    """A LightningModule serves as a plain network here, so nothing would call these."""
    for hook in ("on_before_batch_transfer", "on_after_batch_transfer"):
        owner = getattr(getattr(network, hook, None), "__qualname__", "DataHooks.")
        if not owner.startswith("DataHooks."):
            raise GengapError(
                f"The model prepares its batches in {hook}, which a run does not call. Move that "
                "into its forward method."
            )


def _check_outputs(
    network: nn.Module, task: Task, sample: Examples, shape: tuple[int, ...]
) -> None:
    """Refuse a network whose logits for `sample` lack this shape. Lazy layers get weights here."""
    inputs = sample.inputs
    try:
        with torch.no_grad(), evaluating(network):
            output = network(inputs)
    except Exception as error:
        raise GengapError(
            f"The model fails on inputs of shape {tuple(inputs.shape)} with {error!r}. A "
            "constructor that names input_shape and num_classes gets those of the data."
        ) from error
    if (found := tuple(task.logits(output, len(inputs)).shape)) != shape:
        raise GengapError(
            f"For {len(inputs)} examples the model gives logits of shape {found}, and training "
            f"needs {shape}. Name num_classes in its constructor, or pass it: "
            f"+model.num_classes={shape[-1]}."
        )
