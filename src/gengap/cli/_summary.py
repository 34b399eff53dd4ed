"""A finished run, for the terminal."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from gengap._errors import GengapError, printable
from gengap.bounds import certificate_warnings, describe_certificate
from gengap.cli._command import short_path
from gengap.runs.store import Record, explaining_damage

_WORST_CLASSES = 3
_MEANINGS = {"leave_one_out_error": "the test error, as estimated from the training set"}
_ROWS = (
    ("num_parameters", "Parameters, d", ",", "weights in the network"),
    ("measured_parameters", "Measured parameters", ",", "the d of ED / d; others are left out"),
    ("local_ed", "Effective dimension, ED", ",.1f", "about how many of them matter"),
    ("local_ed_uncertainty", "Uncertainty of the ED", ",.1f", "from sampling or estimating it"),
    ("local_ed_drift", "Drift of the ED", "+,.1f", "from half of the examples to all of them"),
    ("local_ed_std", "Spread of the ED", ",.2f", "over the samples from the ε-ball"),
    ("local_ed_normalized", "ED / d", ".4f", "the share that matters"),
    ("untrained_local_ed_normalized", "ED / d before training", ".4f", "for comparison"),
)


def show_run(run_dir: Path) -> None:
    """Print the results of the finished run in this folder.

    Raises:
        GengapError: If its certificate is void. Earlier releases let such runs finish.
    """
    with explaining_damage(run_dir):
        _show(record := Record.read(run_dir), run_dir)
        is_void = record.certificate and certificate_warnings(record.certificate)
    if is_void:
        raise GengapError("This run's certificate is void, for the reason above.")


def _show(record: Record, run_dir: Path) -> None:
    console = Console(markup=False, highlight=False)
    table = Table(box=box.SIMPLE, show_header=False)
    for justify, style in (("left", ""), ("right", "bold"), ("left", "dim")):
        table.add_column(justify=justify, style=style)  # type: ignore[arg-type]
    for row in _task_rows(record):
        table.add_row(*map(printable, row))
    midpoints = record.effective_dimension["midpoint"] if record.effective_dimension else [{}]
    values = record.metrics | {"local_ed_drift": midpoints[0].get("drift")}
    for key, label, spec, meaning in _ROWS:
        if (value := values.get(key)) is not None:
            table.add_row(label, format(value, spec), meaning)
    for key, measure in record.measures.items():
        value = "none" if "reason" in measure else f"{record.metrics[key]:.4g}"
        meaning = measure.get("reason", _MEANINGS.get(key, "meant to rise with the gap"))
        table.add_row(*map(printable, (measure["label"], value, meaning)))
    console.print(table)
    if len(midpoints) > 1:
        console.print(_grid_table(midpoints))
    if record.certificate:
        if {"train", "certify"} <= set(record.config["stages"]):
            print("The certificate is for a second network, trained to minimise its bound.")
        print(printable(f"Certificate: {describe_certificate(record.certificate)}\n"))
    for label, name in (("Results", "result.json"), ("Spectrum plot", "spectrum.png")):
        if (path := run_dir / name).exists():
            print(f"{label}: {short_path(path)}")


def _task_rows(record: Record) -> Iterator[tuple[str, str, str]]:
    """The task's metrics, each as its label, its value and what it means."""
    main, values = record.task.metrics[0], record.metrics
    splits = {
        "train": ("Training", "on the examples trained on"),
        "test": ("Test", "on examples never seen"),
    }
    for metric in record.task.metrics:
        for split, (title, meaning) in splits.items():
            if (value := values.get(f"{split}_{metric.name}")) is not None:
                yield f"{title} {metric.label}", metric.format(value), meaning
        if metric is main and (gap := values.get("generalization_gap")) is not None:
            noise = " with equally noisy labels" if record.config["data"]["label_noise"] else ""
            yield "Generalization gap", main.format(gap), f"how much worse on new examples{noise}"
        if metric is main and (constant := record.task.best_constant) is not None:
            meaning = "ignoring the inputs, on the examples trained on"
            if (values.get(f"train_{main.name}") or 0) >= constant > 0:
                meaning += "; the network is no better, so train longer or change optimizer.lr"
            yield "Best constant", main.format(constant), meaning
    names = (record.data or {}).get("classes", ())
    errors = zip(record.class_errors.get("test", ()), names, strict=False)
    known = [(error, name) for error, name in errors if error]
    note = "among the highest" if len(known) > _WORST_CLASSES else ""
    for error, name in sorted(known, key=lambda pair: -pair[0])[:_WORST_CLASSES]:
        yield f"Test error on {name}", main.format(error), note


def _grid_table(rows: list[dict[str, Any]]) -> Table:
    columns = {"n": ",", "gamma": "g", "local_ed": ",.1f", "local_ed_normalized": ".4f"}
    table = Table(box=box.SIMPLE)
    for title in ("n", "γ", "ED", "ED / d"):
        table.add_column(title, justify="right")
    for row in rows:
        table.add_row(*(format(row[key], spec) for key, spec in columns.items()))
    return table
