"""Training a network inside a random subspace."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from gengap._errors import GengapError
from gengap.pacbayes._certification import Certification
from gengap.pacbayes._objectives import Objective
from gengap.training._epochs import EpochModule


class ObjectiveModule(EpochModule):
    """Minimises an objective, on batches of its `examples`."""

    def __init__(self, objective: Objective) -> None:
        super().__init__()
        self.objective = objective

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        self.objective.begin_epoch(self.current_epoch)

    def training_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> Tensor:
        count = len(batch[1])
        return self.batch_mean(self.objective(*batch) * count, count, batch_idx)

    def configure_optimizers(self) -> Any:
        optimizer, scheduler = self.objective.optimizer()
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


class SubspaceTraining(ObjectiveModule):
    """The first stage: trains v in θ = θ₀ + Bv on the cross-entropy."""

    def __init__(self, certification: Certification) -> None:
        super().__init__(certification.subspace_objective())
        # A checkpoint's v means nothing under another θ₀ or B, so it carries their probes.
        self.register_buffer("probes", torch.tensor(list(certification.problem.probes.values())))

    def forward(self, features: Tensor) -> Tensor:
        subspace = self.objective.subspace
        return subspace.scores(features, subspace.coordinates)

    def take_coordinates(self, state: Mapping[str, Tensor]) -> None:
        """Take v from the `state_dict` of a first stage in the same subspace."""
        probes, v = state.get("probes"), state.get("objective.subspace.coordinates")
        own = self.get_buffer("probes").cpu()
        if probes is None or v is None or not torch.allclose(probes, own, rtol=1e-4, atol=1e-4):
            raise GengapError(
                "The checkpoint is not that of a first stage in this subspace. Use the model, "
                "seed, pacbayes.k and pacbayes.projector that it was trained with."
            )
        self.objective.subspace.load_state_dict({"coordinates": v})
