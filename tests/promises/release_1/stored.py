"""Finding what release 1 wrote. No test may write here, so each works on a copy."""

import json
import shutil
from pathlib import Path

FOLDER = Path(__file__).parent


def released(name):
    return json.loads((FOLDER / "values" / f"{name}.json").read_text())


def copy_run(name, output_dir):
    (run,) = (FOLDER / "outputs").glob(f"{name}-*")
    return shutil.copytree(run, output_dir / run.name)
