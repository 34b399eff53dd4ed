"""The training loop of `gengap.certify`.

A run minimises the same objectives through Lightning, and shuffles anew from each epoch's number so
that it can resume. Released calls and commands keep their results, so the two orders stay apart.
"""

import torch

from gengap._progress import progress_bar
from gengap.pacbayes.fit._objectives import Objective
from gengap.pacbayes.proof import seeded


def minimise(objective: Objective, seed: int) -> None:
    device = objective.subspace.device
    objective.to(device)
    optimizer, scheduler = objective.optimizer()
    features, targets = objective.examples
    bar = progress_bar(f"Training the {objective.stage}", objective.total_steps)
    with seeded(seed, type(objective).__name__), torch.enable_grad(), bar as advance:
        for epoch in range(objective.schedule.epochs):
            objective.begin_epoch(epoch)
            for batch in torch.randperm(len(targets)).split(objective.schedule.batch_size):
                optimizer.zero_grad()
                objective(features[batch].to(device), targets[batch].to(device)).backward()
                optimizer.step()
                scheduler.step()
                advance(1)
