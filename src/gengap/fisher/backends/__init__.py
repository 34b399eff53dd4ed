"""Ways to add a batch to the Kronecker factors."""

from ._backend import Backend
from ._dense import DenseBackend
from ._dry_run import DryRun
