"""Time gengap-report on 1,000 runs: 10 widths, 10 noise levels and 10 seeds.

The runs are copies of one real record, with their settings changed and their metrics jittered.
"""

import itertools
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMANDS = Path(sys.executable).parent


def main(folder: Path) -> None:
    settings = ["data=digits", "callbacks.baselines=true", f"output_dir={folder / 'real'}"]
    subprocess.run([COMMANDS / "gengap", *settings], check=True, stdout=subprocess.DEVNULL)
    record = json.loads(next(folder.glob("real/*/result.json")).read_text())
    metrics, config, chance = record["metrics"], record["config"], random.Random(0)
    for width, noise, seed in itertools.product(range(10), repeat=3):
        config["model"]["width"], config["data"]["label_noise"] = 10 + width, noise / 10
        config["seed"] = seed
        record["metrics"] = {key: value * chance.uniform(0.9, 1) for key, value in metrics.items()}
        run_dir = folder / f"sweep/{width}-{noise}-{seed}"
        run_dir.mkdir(parents=True)
        (run_dir / "result.json").write_text(json.dumps(record, indent=2))
    start = time.perf_counter()
    subprocess.run([COMMANDS / "gengap-report", folder / "sweep"], check=True)
    print(f"{time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
