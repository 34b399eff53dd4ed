"""The steps from a task to its certificate, for any training loop."""

import math

import torch
from torch import Tensor

from gengap.pacbayes._certified import Certified
from gengap.pacbayes._claim import Claim
from gengap.pacbayes._codes import encode_number, round_to_bits
from gengap.pacbayes._design import Design, nats
from gengap.pacbayes._entropy import encode_levels
from gengap.pacbayes._gaussian import Gaussian
from gengap.pacbayes._objectives import BoundObjective, SubspaceObjective
from gengap.pacbayes._posteriors import QuantisedPosterior
from gengap.pacbayes._problem import Problem
from gengap.pacbayes._settings import Settings
from gengap.pacbayes._storage import CODE, POSTERIOR, PRIOR, pack
from gengap.pacbayes._task import Task


class Certification:
    """Minimise `subspace_objective()`, then `bound_objective()`, and pass that to `finish`."""

    def __init__(
        self, task: Task, settings: Settings, seed: int, device: torch.device | str | None = None
    ) -> None:
        self.settings, self.seed = settings, seed
        # What the code does not cover is refused here, before any training.
        design = self._design((), 1.0)
        self._charges = math.fsum((task.all_charges() | design.charges()).values())
        self.problem = Problem(
            task, seed, settings.k, settings.projector, settings.learnt_prior, device
        )

    def subspace_objective(self) -> SubspaceObjective:
        problem = self.problem
        return SubspaceObjective(problem.subspace, problem.first_stage, self.settings.subspace)

    def bound_objective(self) -> BoundObjective:
        problem = self.problem
        return BoundObjective(problem.subspace, problem.certified, self.settings, self._charges)

    @torch.no_grad()
    def finish(self, objective: BoundObjective, shared: bool = False) -> Certified:
        """Store the posterior, and certify what those bytes hold.

        With `shared`, all ranks have trained this objective together, and share the counting.
        """
        posterior, prior_mean = objective.posterior, objective.prior_mean
        files = {PRIOR: pack({"mean": prior_mean})} if self.settings.learnt_prior else {}
        if isinstance(posterior, QuantisedPosterior):
            files[CODE], width = encode_levels(posterior.levels()), posterior.step
        else:
            gaussian = posterior.freeze(prior_mean)
            gaussian.check(self.problem.k, self.problem.subspace.rows)
            files[POSTERIOR], width = pack(vars(gaussian)), _cheapest_variance(gaussian, prior_mean)
        scales = tuple(objective.fixed_scales.tolist()) if self.settings.learn_scales else ()
        claim = Claim(self.problem, self._design(scales, width), files)
        counts = claim.count(claim.draws(self.settings.draws), claim.seed, shared)
        return Certified(claim.certificate(counts, self.settings.delta), claim)

    def _design(self, scales: tuple[float, ...], width: float) -> Design:
        settings = self.settings
        prior = (settings.k, settings.projector, settings.inequality, settings.learnt_prior)
        return Design(self.seed, *prior, scales, width)


def _cheapest_variance(posterior: Gaussian, prior_mean: Tensor) -> float:
    """The prior variance with the least sum of the KL and its own charge."""
    best = posterior.mean_square(prior_mean)
    return min(
        (round_to_bits(best, bits) for bits in range(1, 16)),
        key=lambda variance: posterior.kl(prior_mean, variance) + nats(encode_number(variance)),
    )
