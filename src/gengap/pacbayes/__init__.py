"""PAC-Bayes certificates: `fit` finds a posterior, and `proof` and `coding` make it a bound."""

from ._api import certify, verify
from .coding import Schedule
from .fit import Settings
from .proof import Certificate, Certified, Subspace

__all__ = ["Certificate", "Certified", "Schedule", "Settings", "Subspace"]
