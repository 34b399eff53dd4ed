"""Training several networks of the same shapes as one batched network."""

from ._checkpoint import lightning_checkpoint
from ._stack import Learner, Stack
