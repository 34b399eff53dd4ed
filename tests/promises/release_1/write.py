"""Writes this folder's fixtures. It must run on release 1's code, and never on a later one.

    git checkout 3b47629 -- src conf
    python -m tests.promises.release_1.write

A later release copies this folder's scripts and the tests, and adds what it has made public.
"""

import importlib
import inspect
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

import gengap
from tests.commands import Commands
from tests.promises.naming import destination
from tests.promises.release_1 import certificates, config, program, runs
from tests.promises.values import of_run, plain, read_table

HERE = Path(__file__).parent
PACKAGES = ("", ".bounds", ".measures", ".models", ".data", ".pacbayes", ".training", ".report")

# `gengap`, with a SIGTERM right after one checkpoint. From outside, it would land anywhere.
_STOPPING = """
import os, signal, sys, time
from importlib.metadata import entry_points
from pytorch_lightning import Trainer

stage, epoch = sys.argv.pop(1), int(sys.argv.pop(1))
save = Trainer.save_checkpoint

def save_and_stop(trainer, path, **options):
    save(trainer, path, **options)
    if (path.stem, trainer.current_epoch + 1) == (stage, epoch):
        os.kill(os.getppid(), signal.SIGTERM)
        time.sleep(60)

Trainer.save_checkpoint = save_and_stop
entry_points(group="console_scripts")["gengap"].load()()
"""


def store(name, values):
    """A line for each entry."""
    lines = [f"{json.dumps(k)}: {json.dumps(v, allow_nan=False)}" for k, v in plain(values).items()]
    (HERE / "values" / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_runs(work):
    commands = Commands(work)
    commands(*runs.FINISHED)
    (finished,) = commands.runs()
    commands(*runs.SWEEP)
    for name, words in runs.INTERRUPTED.items():
        command = [sys.executable, "-c", _STOPPING, *runs.STOPPED_AFTER[name], *words]
        assert subprocess.run(command, cwd=work, capture_output=True).returncode == 143
    for run in commands.runs():
        copy = HERE / "outputs" / run.name
        shutil.copytree(run, copy, ignore=shutil.ignore_patterns("*.png"))
        text = (copy / "result.json").read_text()
        (copy / "result.json").write_text(text.replace(str(work), "/project"))

    def result(name, *words, **options):
        commands(*words, f"output_dir={name}", **options)
        return of_run(*commands.runs(name))

    store("undisturbed", {name: result(name, *words) for name, words in runs.INTERRUPTED.items()})
    shutil.copytree(finished, work / "first")
    runs.write_images(work / "images")
    store("new_runs", {name: result(name, *words) for name, words in runs.NEW.items()})
    measured = result("measured", finished, *runs.MEASURE, command="gengap-measure")
    store("measured", {"folder": commands.runs("measured")[0].name, "run": measured})
    commands("outputs", "--output", "report", command="gengap-report")
    files = sorted(path for path in (work / "report").rglob("*") if path.is_file())
    names = [path.relative_to(work / "report").as_posix() for path in files]
    store("report", {"files": names, "n_gamma": read_table(work / "report/n_gamma.csv")})


def write_library():
    values = {}
    for name, settings in certificates.SETTINGS.items():
        arguments = certificates.factory, certificates.DATA, settings
        certified = gengap.certify(*arguments, **certificates.SHARED)
        certified.save(HERE / "library" / name)
        values[name] = certified.network()
    spectrum = gengap.fisher_spectrum(*program.problem())
    spectrum.save(HERE / "library/spectrum.safetensors")
    values |= {"spectrum": spectrum, "shares": spectrum.layer_shares()}
    store("library", values | {"dimension": spectrum.effective_dimension(1e6, 0.003)})


def signatures():
    """The arguments of all that is listed in an `__all__`; after `*` they have no position."""
    found = {}
    for package in PACKAGES:
        module = importlib.import_module(f"gengap{package}")
        for name in module.__all__:
            subject = getattr(module, name)
            # Users get these from gengap, and do not build them.
            if callable(subject) and name not in ("GengapError", "Spectrum", "Certified"):
                parameters = inspect.signature(subject).parameters.values()
                found[f"{module.__name__}:{name}"] = {
                    "positional": [p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD],
                    "keyword": [p.name for p in parameters if p.kind == p.KEYWORD_ONLY],
                }
    return found


def main():
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    for name in ("outputs", "library", "values"):
        shutil.rmtree(HERE / name, ignore_errors=True)
        (HERE / name).mkdir()
    store("signatures", signatures())
    store("folders", {name: destination(*words.split()) for name, words in config.COMMANDS.items()})
    write_library()
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary).resolve()
        write_runs(work)
        parts = program.PARTS.items()
        store("program", {name: part(Path(tempfile.mkdtemp(dir=work))) for name, part in parts})


if __name__ == "__main__":
    main()
