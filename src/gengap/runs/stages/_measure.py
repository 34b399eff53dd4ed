"""The effective dimension of a run's network, and the other measures."""

import math
from typing import Any

import pytorch_lightning as pl

from gengap._errors import GengapError
from gengap._ranks import world_size
from gengap._seeds import derive_seed
from gengap.bounds import effective_dimension_bound, kappa
from gengap.data import Batches, random_subset, shard_of_examples
from gengap.fisher import Spectrum
from gengap.measures.effective_dimension import local_effective_dimension
from gengap.runs.config import CallbackConfig
from gengap.runs.display import SPECTRUM_FILE, plot_spectrum
from gengap.runs.stages._run import Run
from gengap.training import BaselineMeasures, FisherSpectrum, LocalEffectiveDimension


class Measurement:
    """The callbacks, set up from the config. Before the last epoch they take the midpoint."""

    def __init__(self, run: Run, config: CallbackConfig) -> None:
        self._run, self._config = run, config
        examples = run.data.train
        self._grid = config.grid(len(examples))
        if config.examples is not None:
            if config.examples > len(examples):
                raise GengapError(
                    f"callbacks.examples is {config.examples}, but the training set has "
                    f"{len(examples)}. Lower it, or set it to null for all."
                )
            examples = random_subset(examples, config.examples)
        self._data = Batches(examples, run.config.data.batch_size)
        self._options: dict[str, Any] = {
            "fisher": config.fisher,
            "backend": config.backend,
            "seed": derive_seed(run.config.seed, "fisher"),
        }
        shared = {"every_n_epochs": config.every_n_epochs, "data": self._data, **self._options}
        n, gamma = self._grid[0]
        self._fisher = FisherSpectrum(**shared)
        self.callbacks = (self._fisher, LocalEffectiveDimension(n=n, gamma=gamma, **shared))
        self._baselines = BaselineMeasures(data=self._data, **self._options)

    def before_training(self, module: pl.LightningModule) -> None:
        if self._config.baselines:
            self._baselines.remember_start(module)
        metrics = self._run.record.metrics
        if self._config.before_training and "untrained_local_ed" not in metrics:
            untrained = self._measure(module, epoch=0)
            metrics |= {f"untrained_{name}": value for name, value in untrained.items()}

    def after_training(self, module: pl.LightningModule, epoch: int) -> None:
        run, (n, gamma) = self._run, self._grid[0]
        run.record.metrics |= self._measure(module, epoch)
        spectrum = self._fisher.spectrum
        assert spectrum is not None
        if self._config.samples:
            self._sample_ball(module)
        if self._config.baselines:
            with run.timed("baselines"):
                measures = self._baselines.measure(module, epoch)
            run.record.metrics |= {k: v if math.isfinite(v) else None for k, v in measures.items()}
        run.record.effective_dimension = {
            "fisher": spectrum.fisher,
            "backend": spectrum.backend,
            "examples": spectrum.num_examples,
            "midpoint": [_midpoint(spectrum, *pair) for pair in self._grid],
            "layer_shares": spectrum.layer_shares(n, gamma),
        }
        if run.is_lead:
            spectrum.save(run.folder / SPECTRUM_FILE)
            plot_spectrum(spectrum, kappa(n, gamma), run.folder / "spectrum.png")

    def _measure(self, module: pl.LightningModule, epoch: int) -> dict[str, float]:
        with self._run.timed("measure"):
            fisher, dimension = (callback.measure(module, epoch) for callback in self.callbacks)
        self._run.log("train", epoch, fisher | dimension)
        return fisher | dimension

    def _sample_ball(self, module: pl.LightningModule) -> None:
        self._run.printer.say(f"measure: {self._config.samples} samples from the ε-ball")
        with self._run.timed("measure"):
            ball = local_effective_dimension(
                module,
                shard_of_examples(self._data.examples),
                *self._grid[0],
                self._config.samples,
                self._config.epsilon,
                spectrum=self._fisher.spectrum,
                distributed=world_size() > 1,
                **self._options,
            )
        self._run.record.metrics |= {
            "local_ed": ball.value,
            "local_ed_normalized": ball.normalized,
            "local_ed_std": ball.std,
        }


def _midpoint(spectrum: Spectrum, n: int, gamma: float) -> dict[str, float]:
    value, d = spectrum.effective_dimension(n, gamma), spectrum.num_parameters
    # With the constants of the paper's Table 2.
    theorem = effective_dimension_bound(value, d, n, gamma, log_constant=math.log(2 * math.sqrt(d)))
    return {
        "n": n,
        "gamma": gamma,
        "local_ed": value,
        "local_ed_normalized": value / d,
        "log_theorem_rhs": theorem.log_rhs,
    }
