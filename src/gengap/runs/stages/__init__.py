"""What a run does: train, measure, certify."""

from ._job import Job, work
from ._stack import work_stacked
