"""The search for a good posterior. A bug here can loosen a bound, but never falsify it."""

from ._certification import Certification
from ._loop import minimise
from ._losses import catoni_objective, kl_objective, surrogate
from ._objectives import Objective, SubspaceObjective
from ._posteriors import DiagonalPosterior, LowRankPosterior, QuantisedPosterior
from ._settings import Settings
