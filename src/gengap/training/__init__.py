"""LightningModules and callbacks."""

from ._baselines import BaselineMeasures
from ._callbacks import FisherSpectrum, LocalEffectiveDimension
from ._classifier import Classifier
from ._metrics import ErrorRates
from ._objective import ObjectiveModule

__all__ = ["BaselineMeasures", "Classifier", "FisherSpectrum", "LocalEffectiveDimension"]
