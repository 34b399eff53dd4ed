"""What a run does: train, measure, certify."""

from ._certify import certify
from ._run import Run
from ._train import train
