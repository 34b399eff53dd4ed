"""PAC-Bayes fine-tuning."""

from torch import Tensor

from gengap.pacbayes._certification import Certification
from gengap.pacbayes._objectives import BoundObjective
from gengap.training._metrics import publish
from gengap.training._subspace import ObjectiveModule


class PosteriorTraining(ObjectiveModule):
    """The second stage: trains the posterior, the prior's variance and Catoni's γ on the bound.

    Build it after the first stage, since it starts from that stage's v.
    """

    objective: BoundObjective

    def __init__(self, certification: Certification) -> None:
        super().__init__(certification.bound_objective())

    def forward(self, features: Tensor) -> Tensor:
        """The scores of the network at the posterior's mean."""
        objective = self.objective
        mean = objective.prior_mean + objective.posterior.moments()[0]
        return objective.subspace.scores(features, mean, objective.fixed_scales)

    def on_train_epoch_end(self) -> None:
        super().on_train_epoch_end()
        kl = self.objective.posterior.complexity(self.objective.progress)
        publish(self.trainer, {"kl": kl.item()})
