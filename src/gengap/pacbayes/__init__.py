"""PAC-Bayes certificates: `fit` finds a posterior, and `proof` and `coding` make it a bound."""

from ._api import certify, verify
from .coding import Schedule
from .fit import Settings
from .proof import Certificate, Certified, HoldoutCertificate, Pretrained, Subspace, certify_holdout

__all__ = [
    "Certificate",
    "Certified",
    "HoldoutCertificate",
    "Pretrained",
    "Schedule",
    "Settings",
    "Subspace",
]
