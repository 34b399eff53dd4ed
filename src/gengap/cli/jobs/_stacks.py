"""Which jobs of a sweep train as one. It reads plain settings, so the launcher needs no torch."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from gengap._errors import GengapError
from gengap.cli.settings import resolved
from gengap.runs.store import flatten

# The members of a stack may differ in these, and in nothing else.
_OWN = ("seed", "data.label_noise", "weights", "name", "output_dir", "logger")
# These have no part in a training step, or the stack honours any value of theirs. Every other
# setting must be off, so that a new way of training is never silently left out.
_FREE = (
    *_OWN,
    *("job", "plots", "fresh", "stages", "data", "model", "optimizer", "callbacks", "pacbayes"),
    *(
        f"trainer.{key}"
        for key in ("max_epochs", "stop_loss", "evaluate_every", "checkpoint_every")
    ),
    *(
        f"trainer.{key}"
        for key in ("accelerator", "threads", "jobs_per_gpu", "in_process", "stack")
    ),
)
_SUPPORTED: dict[str, tuple[Any, ...]] = {
    "model.name": ("mlp", "lenet"),
    "optimizer.name": ("sgd", "adam", "adamw"),
    "data._target_": (),  # Its Dataset may augment by itself.
    "data.augment": ("none", []),
    "trainer.precision": ("32-true",),
    "trainer.devices": (1,),
    "trainer.num_nodes": (1,),
}


@dataclass(frozen=True)
class Batch:
    """The jobs that a launcher starts as one: a single job, or those of a stack."""

    jobs: tuple[int, ...]
    stacked: bool = False


def plan_batches(jobs: Sequence[Any]) -> tuple[list[Batch], list[str]]:
    """Batches for jobs with these settings, and remarks on those that asked to stack and cannot."""
    batches: list[Batch] = []
    remarks: dict[str, None] = {}
    alike: dict[tuple[str, int, int], list[int]] = {}
    seen: Counter[tuple[str, ...]] = Counter()
    for job, settings in enumerate(jobs):
        try:
            flat = flatten(resolved(settings))
        except GengapError:  # Only its node knows the job's values, so it is like no other.
            flat = flatten(settings) | {"job": job}
        size = flat.get("trainer.stack")
        if not isinstance(size, int) or size < 2:
            batches.append(Batch((job,)))
        elif obstacle := next(_obstacles(flat), None):
            remarks[f"Jobs with {obstacle} cannot be stacked, so they train one by one."] = None
            batches.append(Batch((job,)))
        else:
            shared = json.dumps({k: v for k, v in flat.items() if not _is_under(k, _OWN)})
            # A run that is named twice would wait for itself.
            seen[whole := (shared, *(str(flat.get(key)).removesuffix(".0") for key in _OWN))] += 1
            alike.setdefault((shared, size, seen[whole]), []).append(job)
    for (_, size, _), group in alike.items():
        count = math.ceil(len(group) / size)
        ends = [len(group) * number // count for number in range(count + 1)]
        batches += (Batch(tuple(group[ends[i] : ends[i + 1]]), True) for i in range(count))
    return sorted(batches, key=lambda batch: batch.jobs), list(remarks)


def _obstacles(flat: dict[str, Any]) -> Iterator[str]:
    if "train" not in str(flat.get("stages")):
        yield "no train stage"
    for key, value in flat.items():
        is_harmless = not value or _is_under(key, _FREE)
        if not (value in _SUPPORTED[key] if key in _SUPPORTED else is_harmless):
            yield f"{key.removesuffix('.name')}={value}"


def _is_under(key: str, names: Sequence[str]) -> bool:
    return key in names or key.partition(".")[0] in names
