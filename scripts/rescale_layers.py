"""What each capacity measure does when layers are rescaled so that the function stays the same.

Usage: .venv/bin/python scripts/rescale_layers.py RUN_DIR > rescaling.csv

RUN_DIR is a finished run of an MLP without biases. Its first layer is multiplied by each factor and
its second divided, in the trained and in the start weights.
"""

import argparse
import copy
import json
import sys
from pathlib import Path

import pandas as pd
import torch
from safetensors.torch import load_file

import gengap
from gengap._seeds import derive_seed
from gengap.measures import baseline_measures
from gengap.runs.config import RunConfig, parse
from gengap.runs.store import stored_data, stored_model


@torch.no_grad()
def rescaled(model: torch.nn.Module, factor: float) -> torch.nn.Module:
    model = copy.deepcopy(model)
    model.hidden1.weight.mul_(factor)
    model.hidden2.weight.div_(factor)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_dir", type=Path)
    run_dir = parser.parse_args().run_dir
    settings = parse(RunConfig, json.loads((run_dir / "result.json").read_text())["config"])
    data = stored_data(settings.data.model_dump(), settings.seed)
    examples = (data.train.inputs, data.train.targets)
    torch.manual_seed(derive_seed(settings.seed, "start weights"))
    start = stored_model(settings.model.model_dump(), data.input_shape, data.num_classes)
    trained = copy.deepcopy(start)
    trained.load_state_dict(load_file(run_dir / "weights.safetensors"))

    columns = {}
    for factor in (1, 0.1, 10):
        model = rescaled(trained, factor)
        torch.testing.assert_close(model(examples[0]), trained(examples[0]), rtol=0, atol=1e-3)
        spectrum = gengap.fisher_spectrum(model, examples)
        dimension = spectrum.effective_dimension(*settings.callbacks.grid(len(data.train))[0])
        others = baseline_measures(model, examples, rescaled(start, factor).state_dict(), spectrum)
        columns[f"factor {factor}"] = {"local_ed": dimension, **others}
    pd.DataFrame(columns).to_csv(sys.stdout, index_label="measure", float_format="%.6g")


if __name__ == "__main__":
    main()
