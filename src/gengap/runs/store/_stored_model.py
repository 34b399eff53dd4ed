"""The network that a record's `config` names, read from its plain JSON."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from gengap import _limits as limits
from gengap._errors import GengapError
from gengap._seeds import borrowed_streams, derive_seed
from gengap._targets import instantiate_as
from gengap.models import (
    MLP,
    Architecture,
    Backbone,
    CausalLM,
    ConvNet,
    LeNet,
    ResNet,
    Transformer,
    pretrained_tokenizer,
)
from gengap.runs.store._confirmed import confirmed_data
from gengap.runs.store._record import Record
from gengap.runs.store._stored_data import stored_data
from gengap.runs.store._stored_task import DEFAULT_TASK, task_type
from gengap.runs.store._weights import WEIGHTS_FILE, load_weights, weights_dtype

#: For each model with a backbone, what loads all of its files. Each takes a name and `download`.
BACKBONE_LOADERS: dict[str, tuple[Callable[..., object], ...]] = {
    "pretrained": (Backbone,),
    "causal_lm": (CausalLM, pretrained_tokenizer),
}


def start_seed(seed: int) -> int:
    """The seed under which a run with this `seed` builds its network."""
    return derive_seed(seed, "start weights")


def stored_model(
    model: Mapping[str, Any], input_shape: tuple[int, ...], num_classes: int
) -> nn.Module:
    """Build a new network, with start weights from torch's global random stream.

    Args:
        model: The `model` section of a record's config. For `custom`, its code is imported and run.
        input_shape: The shape of one example.
        num_classes: How many logits the network returns.

    Returns:
        The network.

    Raises:
        GengapError: If it is too large or does not fit such inputs, or the user's code fails.
    """
    spec = {key: value for key, value in model.items() if key != "name"}
    match model["name"]:
        case "mlp":
            return MLP(math.prod(input_shape), mlp_widths(model), num_classes, model["bias"])
        case "lenet":
            return LeNet(input_shape, num_classes)
        case "layers" | "pretrained":
            return stored_architecture(model).build(input_shape, num_classes)
        case "convnet":
            return ConvNet(input_shape, num_classes, **spec)
        case "resnet":
            return ResNet(input_shape, num_classes, **spec)
        case "transformer":
            return Transformer(input_shape[0], num_classes, **spec)
        case "causal_lm":
            return CausalLM(**spec)
    offered = {"input_shape": input_shape, "num_classes": num_classes}
    return instantiate_as(nn.Module, spec, "model", offered=offered)


def trained_model(record: Record, run_dir: Path, *, trusted: bool) -> nn.Module:
    """The `trained_network`, followed by whatever makes it predict in the targets' own units."""
    task = task_type(record.config.get("task", DEFAULT_TASK))(**record.task.state)
    return task.predictor(trained_network(record, run_dir, trusted=trusted)).eval()


def trained_network(record: Record, run_dir: Path, *, trusted: bool) -> nn.Module:
    """Rebuild the network that a finished run left, without touching the caller's random stream.

    Args:
        record: The run's record.
        run_dir: The run's folder.
        trusted: Whether the paths in the record may be read without being confirmed.

    Returns:
        The network, on the CPU and in eval mode.

    Raises:
        GengapError: If the weights do not fit the record, or the backbone is not on this machine.
    """
    config = record.config
    if record.data is None:  # Release 0.1 did not record the data's shape.
        located = confirmed_data(record, run_dir, None, trusted=trusted, option="trust_code=True")
        data = stored_data(located, config["seed"])
        shape, classes = data.input_shape, data.num_classes
    else:
        shape = tuple(record.data["input_shape"])
        classes = record.task.outputs or len(record.data["classes"])
    with borrowed_streams():
        require_loadable(run_dir, config["model"], shape, classes)
    # The run's own seed gives back the random arrays that a network keeps outside its weights.
    with borrowed_streams(start_seed(config["seed"])):
        network = stored_model(config["model"], shape, classes).to(weights_dtype(config))
    load_weights(run_dir, network)
    return network.eval()


def require_loadable(
    run_dir: Path, model: Mapping[str, Any], input_shape: tuple[int, ...], num_classes: int
) -> None:
    """Check a stored `model` before it is built. The other arguments are those of `stored_model`.

    Raises:
        GengapError: If building it would download a backbone, or take memory for more weights than
            the run in `run_dir` has stored.
    """
    if loaders := BACKBONE_LOADERS.get(model["name"]):
        try:
            for load in loaders:
                load(model["backbone"], download=False)
        except GengapError as error:
            calls = (f"gengap.models.{load.__name__}({model['backbone']!r})" for load in loaders)
            raise GengapError(
                f"{error}\nA stored run downloads nothing. To fetch its backbone, call "
                f"{' and '.join(calls)} once."
            ) from error
    elif model["name"] in ("mlp", "lenet", "convnet", "resnet", "transformer"):
        with torch.device("meta"):
            network = stored_model(model, input_shape, num_classes)
        if sum(w.nbytes for w in network.parameters()) > (run_dir / WEIGHTS_FILE).stat().st_size:
            raise GengapError(
                f"The model in the record of {run_dir} has more weights than its {WEIGHTS_FILE}. "
                "Restore both."
            )


def stored_architecture(model: Mapping[str, Any]) -> Architecture:
    """A LeNet, an MLP without biases or a model with an `architecture`, in the design's words."""
    if model["name"] != "mlp":
        text = "lenet" if model["name"] == "lenet" else model["architecture"]
        backbone = model["backbone"] if model["name"] == "pretrained" else None
        return Architecture(text, backbone=backbone)
    return Architecture(" ".join(["mlp", *map(str, mlp_widths(model))]))


def mlp_widths(mlp: Mapping[str, Any]) -> list[int]:
    """The width of each hidden layer that the `model` section of an MLP asks for."""
    limits.LAYERS.check(mlp["depth"], "model.depth")
    return [mlp["width"]] * mlp["depth"] if isinstance(mlp["width"], int) else list(mlp["width"])
