"""Results as plain JSON values, so that a release's can be stored."""

import csv
import json
import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass

import numpy as np
import pandas as pd
import safetensors.torch
import torch

from gengap import Spectrum
from tests.commands import record

_SPECTRUM = (
    "num_parameters num_examples trace fisher backend likelihood dense dropped_mass "
    "directions_per_example"
)
# Hashes of trained weights change with the last bit; the others may be reworded or raised.
_NOT_PROMISED = ("sampling_seed", "files", "assumptions", "format")
_SAMPLED = ("error_bound", "empirical_risk", "risk_limit", "test_error")


def plain(value):
    if isinstance(value, torch.Tensor):
        return _sketch(value)
    if isinstance(value, torch.nn.Module):
        return plain(value.state_dict())
    if isinstance(value, Spectrum):
        return attributes(value, _SPECTRUM) | {"eigenvalues": plain(value.eigenvalues())}
    if isinstance(value, pd.DataFrame):
        return plain(value.to_dict("records"))
    if is_dataclass(value):
        return attributes(value, " ".join(f.name for f in fields(value) if f.name[0] != "_"))
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, np.generic):
        return plain(value.item())
    return None if isinstance(value, float) and math.isnan(value) else value


def attributes(subject, names):
    return {name: plain(getattr(subject, name)) for name in names.split()}


def _sketch(tensor):
    """The norm and two random projections, in which every entry and its place count."""
    flat = tensor.detach().double().flatten().numpy()
    projections = np.random.RandomState(0).standard_normal((2, len(flat))) @ flat
    numbers = [float(np.linalg.norm(flat)), *projections.tolist()]
    return {"tensor": f"{tensor.dtype} {list(tensor.shape)}", "sketch": numbers}


def of_new_certificate(terms):
    """Another CPU rounds the posterior differently, and so gets other draws: see `sampled`."""
    kept = {name: term for name, term in terms.items() if name not in _NOT_PROMISED}
    kept["files"] = dict.fromkeys(terms["files"], "present")
    if terms["classifier"] == "stochastic":
        kept["sampled"] = {name: kept.pop(name) for name in _SAMPLED}
        kept["counts"] = {k: terms["counts"][k] for k in ("draws", "prior_errors")}
        del kept["vacuous"]
    return kept


def of_run(folder):
    """What a finished run holds, apart from where, when and in how many attempts it was made."""
    result = record(folder)
    metrics, certificate = result["metrics"], result["certificate"]
    values = {
        "status": result["status"],
        "metrics": metrics,
        "effective_dimension": result["effective_dimension"],
        "data_fingerprint": result["provenance"]["data_fingerprint"],
        "history": {
            f"{row.pop('stage')} {row.pop('epoch')}": row
            for row in read_table(folder / "history.csv", leave_out=["attempt"])
        },
        "files": {path.relative_to(folder).as_posix(): "present" for path in _files(folder)},
    }
    if certificate:
        values["certificate"] = of_new_certificate(certificate)
        if certificate["classifier"] == "stochastic":
            names = ["error_bound", "stochastic_test_error"]
            if "train" not in result["config"]["stages"]:
                names += ["train_error", "test_error", "generalization_gap"]
            metrics["sampled"] = {name: metrics.pop(name) for name in names}
    if (path := folder / "weights.safetensors").exists():
        values["weights"] = safetensors.torch.load_file(path)
    if (path := folder / "spectrum.safetensors").exists():
        values["spectrum"] = Spectrum.load(path)
    return plain(values)


def _files(folder):
    # The stored runs come without their pictures, so a resumed one may lack some.
    paths = [*folder.glob("*.*"), *folder.glob("checkpoints/*")]
    return sorted(path for path in paths if path.suffix != ".png")


def read_table(path, leave_out=()):
    """The rows of a CSV file, without their empty cells."""
    return [
        {name: _number(cell) for name, cell in row.items() if cell and name not in leave_out}
        for row in csv.DictReader(path.read_text().splitlines())
    ]


def _number(cell):
    try:
        return plain(json.loads(cell))
    except ValueError:
        return cell
