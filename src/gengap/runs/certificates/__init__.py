"""The certificate of a run, from its stored config."""

from ._task import certificate_metrics, make_task
from ._verify import verify_run
