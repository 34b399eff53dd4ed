"""A job's processes: their supervisor, their ranks and their devices."""

from ._job import Job
from ._supervisor import Outcome, execute
