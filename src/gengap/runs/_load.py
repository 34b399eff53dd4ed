"""A run's folder, opened in Python."""

import warnings
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gengap._errors import GengapError, printable
from gengap._listing import listed
from gengap._targets import require_trust
from gengap.runs import store

if TYPE_CHECKING:
    import pandas as pd
    from torch import Tensor, nn

    from gengap.fisher import Spectrum


@dataclass(frozen=True, eq=False)
class StoredRun:
    """What `load_run` returns. `model`, `spectrum` and `history` are read on first use.

    Attributes:
        config: The settings, nested as in `result.json`.
        metrics: The errors, the effective dimension and the other measures, by name.
        certificate: Its terms, if the run has one.
    """

    folder: Path
    status: str
    config: dict[str, Any] = field(repr=False)
    metrics: dict[str, float | None]
    certificate: dict[str, Any] | None = field(repr=False)
    _record: store.Record = field(repr=False)
    _trust_code: bool = field(repr=False)

    @cached_property
    def model(self) -> "nn.Module":
        """The network that the `train` stage left, on the CPU and in eval mode.

        It takes inputs as the run prepared them: for a table, as `encode` gives them. For
        regression it is wrapped in a module that gives the targets' own units.
        """
        record, folder = self._record, self.folder
        with store.explaining_damage(folder):
            if self.status != "finished" or "train" not in self.config["stages"]:
                raise GengapError(
                    f"{folder} holds no finished network from a `train` stage. For a certified "
                    "one, run gengap-verify --export."
                )
            # Without a description in the record, the data is loaded for its shape.
            parts = ["model", "task"] if record.data else ["model", "data"]
            require_trust([self.config.get(part) for part in parts], self._trust_code)
            if not self._trust_code:
                store.require_confirmed_backbone(record, folder)
            store.require_whole(record, folder, store.WEIGHTS_FILE)
            inputs = store.Inputs.of({"model": self.config["model"]})
            # The start weights no longer matter, since the trained ones replace them.
            if changed := [n for n in inputs.changed_since(record.provenance) if n != "weights"]:
                warnings.warn(
                    printable(
                        f"{listed(changed)} changed since this run, so the model may not compute "
                        "what it did then."
                    ),
                    stacklevel=3,
                )
            return store.trained_model(record, folder, trusted=self._trust_code)

    def encode(self, table: str | Path, root: str | Path | None = None) -> "Tensor":
        """New rows of a table, as the run's trained or certified network takes them.

        The encoding is fitted again on the very rows on which the run fitted it.

        Args:
            table: A file with the columns of the features, or the column of texts.
            root: Where the run's own table is, if it has moved.

        Returns:
            One row of features or of bytes for each row of the file.

        Raises:
            GengapError: If the run read no table, or that has changed, or a cell does not fit it.
        """
        reading = self.config["data"]
        if reading["name"] not in ("csv", "text") or reading.get("target_kind") == "text":
            raise GengapError(
                "encode is for runs on a table or labelled texts. Give this network a tensor."
            )
        record, place = self._record, None if root is None else str(root)
        data = store.confirmed_data(
            record, self.folder, place, trusted=self._trust_code, option="root={}"
        )
        return store.stored_new_rows(data, Path(table), record.provenance["data_fingerprint"])

    @cached_property
    def spectrum(self) -> "Spectrum | None":
        """The trained network's Fisher spectrum; None if it was not measured."""
        from gengap.fisher import Spectrum

        if self._record.effective_dimension is None:
            return None
        with store.explaining_damage(self.folder):
            store.require_whole(self._record, self.folder, store.SPECTRUM_FILE)
        return Spectrum.load(self.folder / store.SPECTRUM_FILE)

    @cached_property
    def history(self) -> "pd.DataFrame":
        """A row for each epoch of each stage."""
        import pandas as pd

        return pd.DataFrame(store.read_history(self.folder))


def load_run(folder: str | Path, trust_code: bool = False) -> StoredRun:
    """Open the folder of one run.

    Args:
        folder: The folder that holds the run's `result.json`.
        trust_code: Lets `model` import the code that a run with `model=custom` names, which may lie
            in the working folder, and read any path in the record. Nothing is ever downloaded.

    Returns:
        The run. Its network, spectrum and history are read on first use.

    Raises:
        GengapError: If the record is missing or damaged, or has a later format.
    """
    folder = Path(folder).expanduser().absolute()
    record = store.Record.read(folder)
    if record.status != "finished":
        warnings.warn(f"This run is {record.status}, so its metrics are not final.", stacklevel=2)
    parts = record.status, record.config, record.metrics, record.certificate
    return StoredRun(folder, *parts, record, trust_code)
