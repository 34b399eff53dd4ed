"""A small language of networks. `pacbayes.coding` has a prefix code for all that it can say."""

import inspect
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gengap._errors import GengapError
from gengap._seeds import stable_generator
from gengap.models import _filters, _transforms
from gengap.models._lenet import LeNet
from gengap.models._mlp import MLP
from gengap.pacbayes.coding import ENDINGS, WORDS, encode_architecture

_FIXED: dict[str, Callable[..., Tensor]] = {
    word: function
    for word, function in (vars(_transforms) | vars(_filters)).items()
    if word in WORDS
}
_LEARNT = {"conv": ("channels", "size"), "linear": ("width",)}


class _Step(NamedTuple):
    word: str
    numbers: tuple[float, ...]


class Architecture:
    """A network written as words and numbers: `Architecture("shift 0.5 lenet")`.

    `[ a | b ]` runs two branches and joins their channels. docs/tight-certificates.md lists the
    words. The last one makes the class scores.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self._steps = _parse(text)

    def word(self) -> str:
        """The architecture in the prefix code. It ends with the only word that makes scores."""
        return encode_architecture(self._steps)

    def build(self, input_shape: Sequence[int], num_classes: int) -> nn.Sequential:
        """The network. Its He-normal start depends on torch's seed, but not on torch's version."""
        try:
            layers, _, _ = _chain(iter(self._steps), torch.zeros(1, *input_shape), num_classes)
        except (RuntimeError, IndexError, ValueError) as error:
            raise GengapError(
                f"The architecture {self.text!r} does not fit inputs of shape "
                f"{tuple(input_shape)}: {error}"
            ) from error
        generator = stable_generator(torch.initial_seed(), "start weights")
        with torch.no_grad():
            for weight in layers.parameters():
                if weight.ndim == 1:
                    weight.zero_()
                else:
                    normal = torch.from_numpy(generator.standard_normal(tuple(weight.shape)))
                    weight.copy_(normal * math.sqrt(2 / weight[0].numel()))
            if self._steps[-1].word == "head":
                list(layers.parameters())[-1].zero_()
        return layers


class _Fixed(nn.Module):
    def __init__(self, step: _Step) -> None:
        super().__init__()
        self.step = step

    def forward(self, x: Tensor) -> Tensor:
        return _FIXED[self.step.word](x, *self.step.numbers)

    def extra_repr(self) -> str:
        return " ".join(map(str, (self.step.word, *self.step.numbers)))


class _Branches(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        outputs = [branch(x) for branch in self]
        if len({output.shape[2:] for output in outputs}) > 1:
            outputs = [output.flatten(1) for output in outputs]
        return torch.cat(outputs, dim=1)


def _chain(steps: Iterator[_Step], x: Tensor, classes: int) -> tuple[nn.Sequential, Tensor, str]:
    """Layers up to the end of a branch, their output for `x`, and the word that ended them."""
    layers = nn.Sequential()
    for step in steps:
        if step.word in ("|", "]"):
            break
        if step.word == "[":
            branches, closing = _Branches(), "|"
            while closing == "|":
                branch, _, closing = _chain(steps, x, classes)
                branches.append(branch)
            new: list[nn.Module] = [branches]
        else:
            new = [_Fixed(step)] if step.word in _FIXED else _learnt(step, x.shape[1:], classes)
        layers.extend(new)
        x = nn.Sequential(*new)(x)
        if not x.numel():
            raise ValueError(f"nothing is left after {step.word}.")
    return layers, x, step.word


def _learnt(step: _Step, shape: Sequence[int], classes: int) -> list[nn.Module]:
    sizes, inputs = [int(number) for number in step.numbers], math.prod(shape)
    if step.word == "conv":
        return [nn.Conv2d(shape[0], sizes[0], sizes[1])]
    if step.word == "lenet":
        return list(LeNet(shape, classes))
    if step.word == "mlp":
        return list(MLP(inputs, sizes, classes))
    width = sizes[0] if step.word == "linear" else classes
    return [nn.Flatten(), nn.Linear(inputs, width, bias=step.word != "head")]


def _parse(text: str) -> list[_Step]:
    groups: list[tuple[str, list[float]]] = []
    for token in re.findall(r"[][|]|[^][|\s]+", text):
        if token in WORDS:
            groups.append((token, []))
        elif groups and re.fullmatch(r"(\d+\.?\d*|\.\d+)(e-?\d{1,2})?", token) and float(token):
            groups[-1][1].append(float(token))
        else:
            raise GengapError(
                f"The architecture {text!r} has {token!r}, which the design code does not cover. "
                f"Use these words, each followed by its positive numbers: {' '.join(WORDS)}"
            )
    words = [word for word, _ in groups]
    if not words or words[-1] not in ENDINGS or set(words[:-1]) & set(ENDINGS):
        raise GengapError(
            f"The architecture {text!r} must have one of {', '.join(ENDINGS)}, as its last word."
        )
    depth = 0
    for word in words:
        if depth == 0 and word in ("|", "]"):
            raise GengapError(f"The architecture {text!r} has {word} outside [ ]. Add a [.")
        depth += (word == "[") - (word == "]")
    if depth:
        raise GengapError(f"The architecture {text!r} leaves a [ open. Add a ].")
    return [_check(word, numbers) for word, numbers in groups]


def _check(word: str, numbers: list[float]) -> _Step:
    if word in _FIXED:
        parameters = list(inspect.signature(_FIXED[word]).parameters.values())[1:]
        expected = [(parameter.name, parameter.annotation) for parameter in parameters]
    else:
        names = ("width",) * len(numbers) if word == "mlp" else _LEARNT.get(word, ())
        expected = [(name, int) for name in names]
    if len(numbers) != len(expected) or any(
        kind(number) != number for (_, kind), number in zip(expected, numbers, strict=True)
    ):
        usage = ", ".join(f"{name}: {kind.__name__}" for name, kind in expected) or "no numbers"
        raise GengapError(f"The word {word} takes {usage}, but was given {numbers}.")
    return _Step(word, tuple(kind(n) for (_, kind), n in zip(expected, numbers, strict=True)))
