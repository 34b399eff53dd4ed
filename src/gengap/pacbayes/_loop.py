"""A plain training loop, for use without Lightning."""

import torch

from gengap.pacbayes._objectives import Objective
from gengap.pacbayes._start import seeded


def minimise(objective: Objective, seed: int) -> None:
    device = objective.subspace.device
    objective.to(device)
    optimizer, scheduler = objective.optimizer()
    features, targets = objective.examples
    with seeded(seed, type(objective).__name__), torch.enable_grad():
        for epoch in range(objective.schedule.epochs):
            objective.begin_epoch(epoch)
            for batch in torch.randperm(len(targets)).split(objective.schedule.batch_size):
                optimizer.zero_grad()
                objective(features[batch].to(device), targets[batch].to(device)).backward()
                optimizer.step()
                scheduler.step()
