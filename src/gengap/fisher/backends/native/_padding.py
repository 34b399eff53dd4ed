"""Which rows of a layer a padding mask marks. Models transpose and flatten their tokens freely."""

import torch
from torch import Tensor


def padded_rows(mask: Tensor, idle: Tensor) -> list[Tensor]:
    """The `idle` rows that `mask` marks, flattened: one answer for each layout that they may have.

    `idle` is shaped like the layer's rows, and true where no measured output depends on one.
    """
    layouts = [mask]
    if mask.ndim > 1:
        sequences = mask.flatten(0, -2)
        layouts += [mask.transpose(0, 1), sequences, sequences.T]
    layouts = [layout for layout in layouts if layout.shape == idle.shape] or layouts
    idle, marks = idle.flatten(), [layout.flatten() for layout in layouts]
    # Padding is a part of the idle rows, and idle rows are a part of those without labels.
    nested = [mark for mark in marks if not (mark & ~idle).any() or not (idle & ~mark).any()]
    answers: list[Tensor] = []
    for mark in nested or marks:
        if not any(torch.equal(mark & idle, answer) for answer in answers):
            answers.append(mark & idle)
    return answers
