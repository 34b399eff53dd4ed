"""A run in progress, as its stages see it."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from gengap._ranks import rank
from gengap._seeds import derive_seed
from gengap.runs.config import RunConfig
from gengap.runs.display import Printer, Tracker
from gengap.runs.store import (
    Record,
    Row,
    error_metrics,
    read_history,
    stored_data,
    stored_model,
    write_history,
)


class Run:
    """Every rank holds one and runs the same stages; only the lead, rank 0, writes files."""

    def __init__(
        self, config: RunConfig, record: Record, device: torch.device, printer: Printer
    ) -> None:
        self.config = config
        self.record = record
        self.device = device
        self.printer = printer
        self.folder = config.run_dir
        self.is_lead = rank() == 0
        self.data = stored_data(record.config["data"], config.seed)
        self.history = read_history(self.folder)
        self.tracker = Tracker(config.logger if self.is_lead else None, self.folder)
        self._clock: tuple[str, float] | None = None

    @property
    def attempts(self) -> list[dict[str, Any]]:
        return self.record.provenance["attempts"]

    def new_model(self) -> nn.Module:
        """The configured network at its start weights, on the CPU."""
        torch.manual_seed(derive_seed(self.config.seed, "start weights"))
        return stored_model(
            self.record.config["model"], self.data.input_shape, self.data.num_classes
        )

    def log(self, stage: str, epoch: int, metrics: Mapping[str, float]) -> None:
        """Add metrics to an epoch's row of the history."""
        row = next((r for r in self.history if (r["stage"], r["epoch"]) == (stage, epoch)), None)
        if row is None:
            row = {"stage": stage, "epoch": epoch, "attempt": len(self.attempts)}
            self.history.append(row)
        row.update(metrics)

    def rows(self, stage: str) -> list[Row]:
        return [row for row in self.history if row["stage"] == stage]

    def rewind(self, stage: str, epoch: int) -> None:
        """Forget the epochs that came after the stage's last checkpoint."""
        self.history = [r for r in self.history if r["stage"] != stage or r["epoch"] <= epoch]

    def record_errors(self, train_error: float, test_error: float) -> None:
        noise, classes = self.config.data.label_noise, self.data.num_classes
        self.record.metrics |= error_metrics(train_error, test_error, noise, classes)
        self.record.metrics["changed_label_fraction"] = self.data.changed_label_fraction

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        """Add the time spent here to the stage's seconds. Time lost to a kill is not counted."""
        outer = self._clock and self._clock[0]
        self._switch_clock(stage)
        try:
            yield
        finally:
            self._switch_clock(outer)

    def save(self) -> None:
        self._switch_clock(self._clock and self._clock[0])
        if self.is_lead:
            write_history(self.folder, self.history)
            self.record.write(self.folder)
            self.tracker.log(self.history)

    def _switch_clock(self, stage: str | None) -> None:
        now = time.monotonic()
        if self._clock:
            running, since = self._clock
            seconds = self.record.provenance["seconds"]
            seconds[running] = round(seconds.get(running, 0) + now - since, 3)
        self._clock = (stage, now) if stage else None
