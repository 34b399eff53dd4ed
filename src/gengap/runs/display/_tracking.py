"""The mirror of a run in wandb. The run folder stays the truth."""

import json
import logging
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gengap._files import write_atomically
from gengap.fisher import Spectrum
from gengap.runs.config import WandbConfig
from gengap.runs.display._plots import log_histogram
from gengap.runs.store import SPECTRUM_FILE, Record, Row, flatten

_FORMAT = 1

log = logging.getLogger(__name__)


class Tracker:
    """Does nothing without `config`."""

    _open = 0  # The members of a stack share one wandb service.

    def __init__(self, config: WandbConfig | None, run_dir: Path) -> None:
        self._config = config
        self._run_dir = run_dir
        self._note = run_dir / "wandb.json"
        self._run: Any = None
        self._step = 0

    @contextmanager
    def mirror(self, record: Record) -> Iterator[None]:
        """Keep the wandb run open; if the block succeeds, add `record`'s results to it."""
        config = self._config
        if config is None or config.mode == "disabled":
            yield
            return
        # Random, because wandb never takes the id of a deleted run again.
        note = {"format": _FORMAT, "id": uuid.uuid4().hex[:16], "complete_in": []}
        note |= json.loads(self._note.read_text()) if self._note.exists() else {}
        if {config.mode, "online"} & set(note["complete_in"]):  # type: ignore[call-overload]
            yield
            return
        write_atomically(self._note, json.dumps(note))
        self._set_earlier_attempts_aside()
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb  # Here, since it takes a second and reads the variable above.

        self._run = self._start(config, str(note["id"]), record)
        self._step = self._run.step
        mode = "offline" if self._run.offline else "online"
        exit_code = 1
        Tracker._open += 1
        try:
            yield
            self._add_results(record)
            exit_code = 0
        finally:
            self._run.finish(exit_code)
            Tracker._open -= 1
            if not Tracker._open:
                wandb.teardown()
        write_atomically(self._note, json.dumps(note | {"complete_in": [mode]}))

    def log(self, history: Sequence[Row]) -> None:
        """Send the rows that the wandb run lacks. Offline, a resumed run gets them all again."""
        if self._run is None:
            return
        for step, row in enumerate(history[self._step :], start=self._step):
            prefix = "" if row["stage"] == "train" else f"{row['stage']}/"
            if step == self._step or row["stage"] != history[step - 1]["stage"]:
                self._run.define_metric(f"{prefix}*", step_metric=f"{prefix}epoch")
            values = {prefix + k: v for k, v in row.items() if k not in ("stage", "attempt")}
            self._run.log(values, step=step, commit=True)
        self._step = max(self._step, len(history))

    def _set_earlier_attempts_aside(self) -> None:
        """Syncing an id again replaces its history, so only the last attempt may be found."""
        for attempt in self._run_dir.glob("wandb/offline-run-*"):
            target = self._run_dir / "wandb-superseded" / uuid.uuid4().hex[:8]
            target.parent.mkdir(exist_ok=True)
            attempt.rename(target)

    def _start(self, config: WandbConfig, run_id: str, record: Record) -> Any:
        import wandb

        options: dict[str, Any] = config.model_dump(exclude={"mode"}) | {
            "id": run_id,
            "name": self._run_dir.name,
            "dir": self._run_dir,
            "reinit": "create_new",
            "config": record.config,
            "settings": wandb.Settings(console="off", silent=config.mode == "offline"),
        }
        if config.mode == "online":
            try:
                return wandb.init(mode="online", resume="allow", **options)
            except wandb.Error as error:
                log.warning("wandb stays offline: %s. Upload later with `wandb sync`.", error)
        return wandb.init(mode="offline", **options)

    def _add_results(self, record: Record) -> None:
        import wandb

        results = record.metrics | flatten(record.certificate or {}, "/", "certificate/")
        if (path := self._run_dir / SPECTRUM_FILE).exists():
            histogram = log_histogram(Spectrum.load(path))
            results["spectrum_log10"] = wandb.Histogram(np_histogram=histogram)
        self._run.log(results, step=self._step, commit=True)
