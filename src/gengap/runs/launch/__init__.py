"""A job's processes: their supervisor, their ranks and their devices."""

from ._supervisor import Outcome, execute, execute_stacked
