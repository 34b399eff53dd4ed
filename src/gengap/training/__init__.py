"""LightningModules and callbacks."""

from gengap.training._callbacks import BaselineMeasures, FisherSpectrum, LocalEffectiveDimension
from gengap.training._classifier import Classifier

__all__ = ["BaselineMeasures", "Classifier", "FisherSpectrum", "LocalEffectiveDimension"]
