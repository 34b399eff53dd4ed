"""The peak memory of training and measuring on 20,000 images of 128×128, through the command.

Usage: .venv/bin/python benchmarks/large_images.py [SETTING ...]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

TRAIN, TEST, SIDE, CLASSES = 20_000, 1_000, 128, 4
NETWORK = """
from torch import nn

def strided(num_classes):
    return nn.Sequential(
        nn.Conv2d(3, 8, 4, stride=4), nn.ReLU(),
        nn.Conv2d(8, 16, 4, stride=4), nn.ReLU(),
        nn.Conv2d(16, 16, 2, stride=2), nn.ReLU(),
        nn.Flatten(), nn.Linear(256, num_classes),
    )
"""


def write_images(root: Path) -> None:
    """Random blocks of colour, with one quarter brighter, which is the class."""
    random = np.random.default_rng(0)
    for number in range(TRAIN + TEST):
        label = number % CLASSES
        blocks = random.integers(0, 180, (8, 8, 3), dtype=np.uint8)
        top, left = (4 * side for side in divmod(label, 2))
        blocks[top : top + 4, left : left + 4] += 60
        path = root / ("train" if number < TRAIN else "test") / str(label) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(blocks).resize((SIDE, SIDE), Image.Resampling.NEAREST).save(path)


def peak_memory(command: list[str], folder: Path) -> int:
    """Of the command and its children together, sampled five times a second. Linux only."""
    process, peak = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
            family = [process, *process.children(recursive=True)]
            # Other programs may share the libraries' pages. Count them whole all the same.
            libraries = max(member.memory_info().shared for member in family)
            peak = max(peak, libraries + sum(map(anonymous_share, family)))
        time.sleep(0.2)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed.")
    return peak


def anonymous_share(process: psutil.Process) -> int:
    """A page that a fork still shares with its parent counts half for each."""
    lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
    return sum(1024 * int(line.split()[1]) for line in lines if line.startswith("Pss_Anon"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", help="such as data.stream=true")
    settings = parser.parse_args().settings
    command = [str(Path(sys.executable).with_name("gengap")), "data=folder", "data.root=images"]
    command += ["model=custom", "model._target_=network.strided", "trainer.max_epochs=1"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_images(folder / "images")
        (folder / "network.py").write_text(NETWORK)
        peak = peak_memory([*command, "data.mean=0.4", "data.std=0.25", *settings], folder)
        (result,) = folder.glob("outputs/[!.]*/result.json")
        metrics = json.loads(result.read_text())["metrics"]
        print(f"Peak memory {peak / 1e9:.2f} GB for {TRAIN:,} images of {SIDE}×{SIDE}")
        print(f"Test error {metrics['test_error']:.3f}, ED {metrics['local_ed']:.0f}", flush=True)


if __name__ == "__main__":
    main()
