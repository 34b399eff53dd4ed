"""The local and the global effective dimension (Abbas et al. 2021, arXiv:2112.04807)."""

from ._global import global_effective_dimension
from ._local import LocalDimension, check_settings, local_effective_dimension, point_in_ball
