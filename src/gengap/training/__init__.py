"""LightningModules and callbacks."""

from ._baselines import BaselineMeasures
from ._callbacks import FisherSpectrum, LocalEffectiveDimension
from ._classifier import Classifier, logits_of
from ._evaluation import evaluating, share_buffers
from ._metrics import ErrorRates
from ._objective import ObjectiveModule
from ._schedules import after_warmup, cosine, staircase

__all__ = ["BaselineMeasures", "Classifier", "FisherSpectrum", "LocalEffectiveDimension"]
