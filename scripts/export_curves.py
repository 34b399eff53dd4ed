"""Print the ED and the errors of each run and epoch as CSV, for docs/results/during_training.csv.

Usage: .venv/bin/python scripts/export_curves.py OUTPUT_DIR
"""

import sys
from pathlib import Path

import pandas as pd

import gengap

KEYS = ["label_noise", "seed", "epoch"]
CURVES = ["local_ed_normalized", "train_error", "test_error"]

if __name__ == "__main__":
    runs = [gengap.load_run(path.parent) for path in Path(sys.argv[1]).glob("*/result.json")]
    table = pd.concat(
        run.history.assign(label_noise=run.config["data"]["label_noise"], seed=run.config["seed"])
        for run in runs
    )
    table.sort_values(KEYS)[KEYS + CURVES].to_csv(sys.stdout, index=False, float_format="%.5g")
