"""Time 200 and 2,000 tiny epochs, each with a checkpoint: an epoch's cost must not grow.

Usage: .venv/bin/python benchmarks/long_run.py
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

TINY = ("data=digits", "data.train_size=50", "model.width=4", "callbacks=none", "trainer.threads=1")


def seconds(epochs: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [Path(sys.executable).with_name("gengap"), *TINY, f"trainer.max_epochs={epochs}"]
        subprocess.run([*command, f"output_dir={folder}"], check=True, stdout=subprocess.DEVNULL)
        record = json.loads(next(Path(folder).glob("*/result.json")).read_text())
        return record["provenance"]["seconds"]["train"]


if __name__ == "__main__":
    for epochs in (200, 2000):
        spent = seconds(epochs)
        print(f"{epochs:,} epochs: {spent:.1f} s, {1000 * spent / epochs:.1f} ms each")
