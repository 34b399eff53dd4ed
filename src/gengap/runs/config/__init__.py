"""The schema that validates a run's settings."""

from ._callbacks import CallbackConfig
from ._run import RunConfig, WandbConfig
from ._schema import parse
from ._trainer import TrainerConfig
