"""A subject in its subspace, ready for training and for counting."""

import copy
import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from gengap._batches import select_rows
from gengap._errors import GengapError
from gengap._seeds import stable_generator
from gengap.losses import ERROR
from gengap.pacbayes.coding import Design, LearntPrior, Projector, encode_loss, nats
from gengap.pacbayes.proof._arithmetic import full_precision
from gengap.pacbayes.proof._batch_norm import reserved_size
from gengap.pacbayes.proof._feature_cache import with_cache
from gengap.pacbayes.proof._groups import count_groups, row_weights, split_rows
from gengap.pacbayes.proof._ownership import check_ownership
from gengap.pacbayes.proof._pretrained import PRETRAINED_BITS
from gengap.pacbayes.proof._risk import Classifier, SubspaceClassifier
from gengap.pacbayes.proof._scores import check_not_probabilities, check_outputs, check_same_scores
from gengap.pacbayes.proof._start import check_buffers, check_data_free, some_of
from gengap.pacbayes.proof._subject import Pair, Subject
from gengap.pacbayes.proof._subspace import Subspace

_PROBES = 3


class Problem:
    """Checks the network, and runs its fixed front end once over all examples.

    `k`, `projector` and `contrasts` are those of `Subspace`. With `cached`, a frozen backbone's
    features may come from the disk, which the verifier never allows.

    Attributes:
        certified: The rows that the bound is about, as features and targets.
        groups: The group of each of those rows, or None if each stands alone.
        width: The size of the outputs' last dimension, such as the number of classes.
        first_stage: The examples that the first stage may see. With a learnt prior these are the
            others, split off at random without a look at any of them.
        reserved: How many examples are set aside in the same way for BatchNorm's statistics.
        best_constant: The loss of the best prediction that ignores the inputs, if it is known.
        probes: A few numbers that show whether θ₀ and B were rebuilt alike.
    """

    def __init__(
        self,
        subject: Subject,
        seed: int,
        k: int | None,
        projector: Projector,
        learnt_prior: LearntPrior | None,
        device: torch.device | str | None = None,
        *,
        contrasts: bool = False,
        cached: bool = False,
    ) -> None:
        check_data_free(subject.model_factory, seed, subject.data_free_buffers)
        self.subject, self.seed = subject, seed
        self._make_subspace = partial(
            Subspace,
            subject.model_factory,
            projector=projector,
            seed=seed,
            contrasts=contrasts,
            loss=subject.loss,
            data_free_buffers=subject.data_free_buffers,
        )
        self._use_subspace(k, device)
        subspace, loss, (inputs, targets) = self.subspace, subject.loss, subject.train
        self.groups, self._rows = subject.groups.get("train"), torch.arange(len(targets))
        self.reserved = reserved_size(self.n) if subspace.batch_norms else 0
        with full_precision(subspace.device):
            if self.reserved:
                # Of large groups, a part of the rows is enough.
                rows = self._set_aside(self.reserved, "reserved split", "BatchNorm")
                subspace.reserved = subspace.features(inputs[rows[:: 1 + len(rows) // 256]])
            self.width = self._check_outputs()

            def features() -> tuple[Pair, Pair | None]:
                return self._features(subject.train), subject.test and self._features(subject.test)

            train, self.test = with_cache(features) if cached else features()
        self.loss_terms = loss.terms(self.width)
        weights = row_weights(subject.groups.get("train"), loss.sizes(targets))
        self.best_constant = loss.best_constant(targets, weights, self.width)
        first = None
        if learnt_prior:
            size = round(learnt_prior.fraction * self.n)
            first = self._set_aside(size, "prior split", "prior_fraction")
        self.certified = train if len(self._rows) == len(targets) else _select(train, self._rows)
        self.first_stage = self.certified if first is None else _select(train, first)

    def restarted(self, k: int | None) -> "Problem":
        """The same examples and features in a subspace of dimension k, with v at 0."""
        problem = copy.copy(self)
        if k == self._design_k:  # Building the network again may mean loading a backbone.
            self.subspace.coordinates.requires_grad_().detach().zero_()
        else:
            problem._use_subspace(k, self.subspace.device)
            problem.subspace.reserved = self.subspace.reserved
            # The features came from the first network, so the new one must be the same.
            v = problem._normal("check", problem.k) * 0.01
            problem.check_network_of(SubspaceClassifier(problem.subspace, v, self.layer_scales(())))
        return problem

    def check_network_of(self, classifier: Classifier) -> None:
        """Refuse a classifier whose `network()`, which the user gets, is not what is counted."""
        loss, device = self.subspace.loss, self.subspace.device
        features, targets = map(some_of, self.certified)
        inputs = select_rows(self.subject.train[0], some_of(self._rows))
        with full_precision(device):
            counted = next(
                classifier.scores(loss.trim(features, targets)[0], [stable_generator(0)])
            )
            output = classifier.network()(loss.trim(inputs, targets)[0].to(device, copy=True))
            check_same_scores(loss, loss.logits(output, len(targets)), counted)

    def charges(self, design: Design) -> dict[str, float]:
        """What every choice about the prior costs, in nats."""
        charges = self.subject.all_charges() | design.charges()
        if not self.subject.has_binary_losses:
            terms = self.loss_terms
            charges["loss"] = nats(encode_loss(terms.name, terms.options, self.groups is not None))
        if pins := self.subspace.pins:
            charges["pretrained"] = len(pins) * PRETRAINED_BITS * math.log(2)
        return charges

    def layer_scales(self, scales: Sequence[float]) -> Tensor:
        """A design's `layer_scales` as one factor for each parameter tensor."""
        layers = len(self.subspace.start())
        if len(scales) not in (0, layers):
            raise GengapError(f"design.layer_scales must have 0 or {layers} entries.")
        return torch.tensor(scales or [1.0] * layers)

    @property
    def n(self) -> int:
        """The number of independent examples that are certified."""
        return count_groups(self.groups, len(self._rows))

    @property
    def test_size(self) -> int:
        """The number of independent test examples."""
        return count_groups(self.subject.groups.get("test"), len(self.test[1])) if self.test else 0

    def _use_subspace(self, k: int | None, device: torch.device | str | None) -> None:
        self.subspace, self._design_k = self._make_subspace(k).to(device), k
        self.k = len(self.subspace.coordinates)
        with full_precision(self.subspace.device):
            self.probes = self._probe()

    def _set_aside(self, size: int, purpose: str, setting: str) -> Tensor:
        """The rows of so many whole examples, which are then not certified. None is looked at."""
        if not 0 < size < self.n:
            raise GengapError(
                f"{setting} takes {size} of {self.n} examples. Leave at least one for it and one "
                "for the certificate."
            )
        rows, generator = self._rows, stable_generator(self.seed, purpose)
        aside, rest = split_rows(self.groups, len(rows), size, generator)
        self._rows = rows[rest]
        self.groups = None if self.groups is None else self.groups[rest]
        return rows[aside]

    def _features(self, examples: Pair) -> Pair:
        inputs, targets = examples
        self.subject.loss.check_targets(targets, self.width)
        return self.subspace.features(inputs), targets

    def _check_outputs(self) -> int:
        subspace = self.subspace
        inputs, targets = (some_of(part).to(subspace.device) for part in self.subject.train)
        # The checks run away from θ₀, where a layer that starts at zero hides all before it.
        v = self._normal("check", self.k) * 0.01

        def classify(batch: Tensor) -> Tensor:
            return subspace.scores(subspace.features(batch.clone()), v)

        width = check_outputs(subspace.loss, classify, inputs, targets)
        if subspace.loss == ERROR:
            features = subspace.features(inputs.clone())  # Far from θ₀, a true logit leaves [0, 1].
            check_not_probabilities(
                torch.cat([subspace.scores(features.clone(), s * v) for s in (-300, 300)])
            )
        # The buffers are checked again, since the first batch may have left a statistic.
        network = subspace.network(v)
        check_buffers(network, self.subject.data_free_buffers)
        check_ownership(network, subspace.loss.trim(inputs, targets)[0])
        if subspace.bypasses_weights(subspace.features(inputs[:2].clone())):
            raise GengapError(
                "The network reads a parameter through a tuple, list or dict, where a certificate "
                "cannot change it. Use the parameter's own attribute, or an nn.ParameterList."
            )
        return width

    def _probe(self) -> dict[str, tuple[float, ...]]:
        """θ₀, and B times a fixed vector, each seen along a few fixed directions."""
        vectors = {
            "start_weights": torch.cat([weight.flatten() for weight in self.subspace.start()]),
            "basis": self.subspace.project(self._normal("coordinates", self.k)),
        }
        probes = {}
        for name, vector in vectors.items():
            exact = vector.cpu().double()
            length = float(exact.norm())
            directions = (
                self._normal(index, len(exact)).cpu().double() for index in range(_PROBES)
            )
            probes[name] = (length, *(float(exact @ d) / (length or 1) for d in directions))
        return probes

    def _normal(self, purpose: str | int, size: int) -> Tensor:
        normal = stable_generator(0, "probe", purpose).standard_normal(size)
        return torch.from_numpy(normal).to(self.subspace.device, torch.float32)


def _select(examples: Pair, rows: Tensor) -> Pair:
    return select_rows(examples[0], rows), examples[1][rows]
