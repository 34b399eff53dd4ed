"""What is to be certified: a way to build the network, and the examples."""

import hashlib
import math
import warnings
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from scipy.stats import binom
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset

from gengap._batches import ByIndex, allocate, is_pair
from gengap._errors import GengapError
from gengap._seeds import borrowed_streams
from gengap.bounds import too_many_copies
from gengap.losses import ERROR, Bounded, Loss, TokenBits
from gengap.pacbayes.coding import Vocabulary
from gengap.pacbayes.proof._digests import tensor_digest
from gengap.pacbayes.proof._groups import GroupNames, read_groups
from gengap.pacbayes.proof._start import ModelFactory

Pair = tuple[Tensor, Tensor]

# Verifying compares assumptions word for word, so their wording is part of the format.
VOUCHED_BUFFERS = "These buffers owe nothing to the data: "
ONE_BY_ONE = "The network's output for an example depends on that example alone."


@dataclass(frozen=True, eq=False)
class Subject:
    """A network's factory and its examples, with what choosing them costs.

    Attributes:
        charges: Nats for what was chosen outside the design: the architecture, the preprocessing.
        assumptions: What the certificate assumes about those.
        data_free_buffers: The buffers for which the user vouches.
        label_noise: The exact fraction of the training labels that was redrawn.
        vocabulary: The code in which the architecture was charged.
        independent_repeats: Whether the user vouches that equal examples are no copies.
        loss: What the certificate bounds.
        groups: For `train` and `test`, each row's group. It is empty if all rows are independent.
        fingerprints: The SHA-256 of the training set, and of the test set if there is one.
    """

    model_factory: ModelFactory
    train: Pair
    test: Pair | None
    charges: Mapping[str, float]
    assumptions: Sequence[str]
    data_free_buffers: Sequence[str] = ()
    label_noise: float = 0.0
    vocabulary: Vocabulary = 1
    independent_repeats: bool = False
    loss: Loss = ERROR
    groups: Mapping[str, Tensor] = field(default_factory=dict)
    fingerprints: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        splits = {"train": self.train, "test": self.test}
        found = {name: tensor_digest(*split).hex() for name, split in splits.items() if split}
        for name, groups in self.groups.items():
            found[name] = hashlib.sha256(found[name].encode() + tensor_digest(groups)).hexdigest()
        object.__setattr__(self, "fingerprints", found)

    @property
    def has_binary_losses(self) -> bool:
        """Whether each example's loss is 0 or 1. Only the betting bound takes any other."""
        return self.loss == ERROR and not self.groups

    @cached_property
    def input_digests(self) -> list[bytes]:
        """Copies are told by their inputs alone, since noise may have given them other labels."""
        return row_digests(self.train[0])

    def refuse_copies(self) -> None:
        """Raise a `GengapError` if the training set holds copies for which nobody vouches."""
        if not self.independent_repeats:
            refuse_copies(self.input_digests, self.groups.get("train"))

    def all_charges(self) -> dict[str, float]:
        """`charges`, and one more if an exact share of the labels was redrawn."""
        if not 0 < self.label_noise < 1:
            return dict(self.charges)
        # Redrawing exactly m labels is redrawing each independently, given that m come up. So the
        # bound fails with at most its i.i.d. probability over P(m), and paying ln 1/P(m) mends it.
        n = len(self.train[1])
        chance = binom.logpmf(round(self.label_noise * n), n, self.label_noise)
        return {**self.charges, "exact_label_noise": -float(chance)}


def user_subject(
    factory: ModelFactory,
    data: Pair | Dataset,
    test_data: Pair | Dataset | None,
    architecture_bits: float,
    data_free_buffers: Sequence[str],
    independent_repeats: bool = False,
    loss: Loss | None = None,
    groups: GroupNames | None = None,
    test_groups: GroupNames | None = None,
) -> Subject:
    """The subject that the arguments of `gengap.certify` describe."""
    loss = read_loss(loss)
    train = read_examples(data, loss=loss)
    test = None if test_data is None else read_examples(test_data, loss=loss)
    if (test_groups is not None) != (groups is not None and test is not None):
        raise GengapError("Give test_groups if there are both groups and test_data, and only then.")
    numbers = {
        "train": read_groups(groups, len(train[1])),
        "test": test and read_groups(test_groups, len(test[1])),
    }
    return Subject(
        factory,
        train,
        test,
        {"architecture": architecture_bits * math.log(2)},
        [own_network_assumption(architecture_bits), *own_code_assumptions(loss)],
        [data_free_buffers] if isinstance(data_free_buffers, str) else data_free_buffers,
        independent_repeats=independent_repeats,
        loss=loss,
        groups={name: found for name, found in numbers.items() if found is not None},
    )


def read_loss(loss: Loss | None) -> Loss:
    """The loss that a user's argument stands for."""
    if not isinstance(loss, Loss | None):
        raise GengapError(
            f"loss is {loss!r}. Pass one of gengap.losses, such as Absolute(cap=5.0) or "
            "Bounded(function, cap=1.0)."
        )
    return loss or ERROR


def sample_assumptions(loss: Loss, grouped: bool) -> list[str]:
    """What every kind of certificate assumes about its examples and their losses."""
    units = "groups" if grouped else "examples"
    assumptions = [f"The {units} are i.i.d., and new ones come from the same distribution."]
    if isinstance(loss, Bounded):
        assumptions.append("The loss function owes nothing to these examples.")
    return assumptions


def own_code_assumptions(loss: Loss) -> list[str]:
    """What gengap checks of a user's forward pass on a few examples, and cannot prove for all."""
    causal = "The network's prediction at a position depends on no later token."
    return [ONE_BY_ONE, causal] if isinstance(loss, TokenBits) else [ONE_BY_ONE]


def own_network_assumption(bits: float) -> str:
    """What must be assumed about a network that the design code cannot name."""
    if not 0 <= bits < math.inf:
        raise GengapError(f"architecture_bits is {bits}. Give 0 or more.")
    return "The architecture, its start weights and the preprocessing " + (
        f"have a word of {bits:g} bits in a code that owes nothing to the data."
        if bits
        else "owe nothing to the data."
    )


def refuse_copies(digests: Sequence[Hashable], groups: Tensor | None) -> None:
    """Raise a `GengapError` if too many of the inputs with these `row_digests` are equal."""
    commonest = max(_occurrences(digests, groups).values())
    if reason := too_many_copies(len(digests), count_distinct(digests, groups), commonest):
        raise GengapError(reason)


def count_distinct(digests: Sequence[Hashable], groups: Tensor | None) -> int:
    """The number of inputs, less those that repeat one of another group."""
    counts = _occurrences(digests, groups)
    return len(digests) - counts.total() + len(counts)


def _occurrences(digests: Sequence[Hashable], groups: Tensor | None) -> Counter[Hashable]:
    """In how many groups each input stands. Repeats inside a group do no harm."""
    owners = range(len(digests)) if groups is None else groups.tolist()
    return Counter(digest for digest, _ in set(zip(digests, owners, strict=True)))


def row_digests(inputs: Tensor) -> list[bytes]:
    """The SHA-256 of each input."""
    return [hashlib.sha256(row.tobytes()).digest() for row in inputs.numpy()]


def read_examples(
    data: Pair | Dataset, floats: torch.dtype = torch.float32, loss: Loss = ERROR
) -> Pair:
    """Every example once, as tensors on the CPU. Inputs that are floats get the given type.

    The inputs are a copy, so they cannot change later. A large one is kept on the disk.
    """
    if isinstance(data, DataLoader | IterableDataset):
        raise GengapError(
            f"A {type(data).__name__} may drop, repeat or reorder examples, and a certificate "
            "needs each exactly once. Pass a Dataset (loader.dataset), or (inputs, targets)."
        )
    if not isinstance(data, Dataset) and not is_pair(data):
        raise GengapError("Cannot read the data. Pass tensors (inputs, targets), or a Dataset.")
    source = ByIndex.of(_without_copy(data), False, None)
    if source is None or not source.size:
        raise GengapError("The data is empty. Give at least one example.")
    # The targets are written in place too, since a list of them would fragment the memory.
    wholes: list[Tensor] = []
    with borrowed_streams():
        for place, parts in _read(source, floats):
            wholes = wholes or [allocate((source.size, *p.shape[1:]), p.dtype) for p in parts]
            for whole, part in zip(wholes, parts, strict=True):
                if (part.shape[1:], part.dtype) != (whole.shape[1:], whole.dtype):
                    raise _not_stackable("they differ in shape or type")
                whole[place] = part
        for place, parts in _read(source, floats) if isinstance(data, Dataset) else ():
            if not all(map(torch.equal, parts, (whole[place] for whole in wholes))):
                raise GengapError(
                    "The data set gives other examples when it is read again. A certificate needs "
                    "the examples themselves: remove random augmentation."
                )
    return wholes[0], loss.read_targets(wholes[1])


def _without_copy(data: Pair | Dataset) -> Pair | Dataset:
    """A read-only array, as `np.load(mmap_mode="r")` gives, would else be copied into memory."""
    if isinstance(data, Dataset) or not isinstance(data[0], np.memmap):
        return data
    with warnings.catch_warnings(action="ignore"):  # torch warns that it cannot write to it.
        return torch.from_numpy(data[0]), data[1]


def _read(source: ByIndex, floats: torch.dtype) -> Iterator[tuple[slice, Pair]]:
    """Each batch's place among all examples, and the batch."""
    start = 0
    try:
        for batch in source.read(torch.arange(source.size)):
            if not isinstance(batch.inputs, Tensor) or batch.targets is None:
                raise _not_stackable("they have no targets, or several inputs")
            inputs = batch.inputs.detach().cpu()
            inputs = inputs.to(floats) if inputs.is_floating_point() else inputs
            if not inputs.isfinite().all():
                raise GengapError("The inputs hold NaN or infinity. Remove or fill those in.")
            yield slice(start, start := start + batch.size), (inputs, batch.targets.cpu())
    except (TypeError, RuntimeError) as error:
        raise _not_stackable(error) from error


def _not_stackable(reason: object) -> GengapError:
    return GengapError(
        f"The data set's items cannot be stacked ({reason}). Let each be (tensor, target)."
    )
