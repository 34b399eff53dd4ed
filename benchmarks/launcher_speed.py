"""Time one CPU sweep with the serial and with the local launcher, from start to report.

Usage: .venv/bin/python benchmarks/launcher_speed.py [OVERRIDE...]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

SWEEP = ("experiment=mnist_mlp", "trainer.accelerator=cpu", "trainer.max_epochs=20", "seed=0,1,2,3")


def seconds(launcher: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [Path(sys.executable).with_name("gengap"), launcher, *SWEEP, *sys.argv[1:]]
        start = time.perf_counter()
        subprocess.run([*command, f"output_dir={folder}"], check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start


if __name__ == "__main__":
    serial, local = seconds("--multirun"), seconds("hydra/launcher=local")
    print(f"serial {serial:.1f} s, local {local:.1f} s: {serial / local:.2f}× faster")
