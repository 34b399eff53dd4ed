"""What the PAC-Bayes inequalities share: two stages of training, which end in a posterior."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from gengap._ranks import from_first_rank
from gengap.pacbayes._settings import Settings
from gengap.pacbayes.coding import Design, encode_number, nats, round_to_bits
from gengap.pacbayes.fit import (
    BoundObjective,
    DiagonalPosterior,
    LowRankPosterior,
    Posterior,
    SubspaceObjective,
)
from gengap.pacbayes.inequalities._inequality import Inequality, Minimise
from gengap.pacbayes.proof import POSTERIOR, PRIOR, Gaussian, Problem, Stored, pack


class PacBayes(Inequality):
    """Trains v on the training loss, and then a posterior over v on the bound.

    The posterior is Gaussian, unless a subclass overrides `make_posterior` and `freeze`.
    """

    file = POSTERIOR
    objective_type = BoundObjective

    def fit(self, problem: Problem, settings: Settings, minimise: Minimise, shared: bool) -> Stored:
        minimise(SubspaceObjective(problem.subspace, problem.first_stage, settings.subspace))
        objective = self.objective(problem, settings)
        minimise(objective)
        with torch.no_grad():
            content, width = self.freeze(objective.posterior, objective.prior_mean)
        files = {self.file: content}
        if settings.learnt_prior:
            files[PRIOR] = pack({"mean": objective.prior_mean})
        scales = objective.fixed_scales.tolist() if settings.learn_scales else []
        stored = Stored(replace(self._design(problem, settings, scales), width=width), files)
        # The draws come from a hash of these bytes, so one other bit would give another network.
        return from_first_rank(stored) if shared else stored

    def objective(self, problem: Problem, settings: Settings) -> BoundObjective:
        """What the second stage minimises.

        It leaves out the charges for the architecture and the preprocessing. They hardly move the
        optimum, and without them the library and the command train the same posterior.
        """
        subspace = problem.subspace
        return self.objective_type(
            subspace,
            problem.certified,
            settings,
            lambda mean: self.make_posterior(mean, settings, subspace.rows),
            math.fsum(self._design(problem, settings, []).charges().values()),
            problem.n,
        )

    def make_posterior(self, mean: Tensor, settings: Settings, rows: int) -> Posterior:
        """The posterior at the start of the second stage, for a v of `rows` rows."""
        if settings.rank:
            return LowRankPosterior(mean, settings.variance, rows, settings.rank)
        return DiagonalPosterior(mean, settings.variance, rows)

    def freeze(self, posterior: Posterior, prior_mean: Tensor) -> tuple[bytes, float]:
        """The content of `file` for the trained posterior, and the design's `width`."""
        assert isinstance(posterior, DiagonalPosterior | LowRankPosterior)
        gaussian = posterior.freeze(prior_mean)
        gaussian.check(len(prior_mean), posterior.rows)
        return pack(gaussian.tensors()), _cheapest_variance(gaussian, prior_mean)

    def _design(self, problem: Problem, settings: Settings, scales: Sequence[float]) -> Design:
        prior = (settings.k, settings.projector, self.name, settings.learnt_prior, tuple(scales))
        return Design(problem.seed, *prior, width=1.0, vocabulary=problem.subject.vocabulary)


def _cheapest_variance(posterior: Gaussian, prior_mean: Tensor) -> float:
    """The prior variance with the least sum of the KL and its own charge."""
    best = posterior.mean_square(prior_mean)
    return min(
        (round_to_bits(best, bits) for bits in range(1, 16)),
        key=lambda variance: posterior.kl(prior_mean, variance) + nats(encode_number(variance)),
    )
