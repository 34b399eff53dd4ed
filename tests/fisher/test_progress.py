"""A long measurement shows a bar in a terminal, and nothing in a log."""

import time

import pytest
from torch.utils.data import Dataset

from gengap import fisher_spectrum
from tests.fisher.builders import labelled, mlp


class SlowToStart(Dataset):
    def __init__(self):
        self.inputs, self.targets = labelled(40, 3)

    def __len__(self):
        return 40

    def __getitem__(self, index):
        time.sleep(2.1 if index == 0 else 0)
        return self.inputs[index], self.targets[index]


@pytest.mark.parametrize("in_terminal", [True, False])
def test_the_bar_runs_to_the_end_in_a_terminal_only(in_terminal, monkeypatch, capsys):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr.isatty", lambda: in_terminal)
    fisher_spectrum(mlp(3, 4, 3), SlowToStart(), batch_size=10)
    shown = capsys.readouterr().err
    assert ("Fisher" in shown and "100%" in shown) if in_terminal else shown == ""
