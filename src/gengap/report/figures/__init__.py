"""The figures that a set of runs calls for."""

from ._charts import Illustration
from ._measures import illustrate_measures, illustrate_scores
from ._sweeps import illustrate_sweeps
from ._trainings import illustrate_trainings
