from . import bounds as bounds
from ._errors import GengapError as GengapError
from .bounds._effective_dimension import effective_dimension_bound as effective_dimension_bound
from .fisher._compute import fisher_spectrum as fisher_spectrum
from .fisher._spectrum import Spectrum as Spectrum
from .measures._global import global_effective_dimension as global_effective_dimension
from .measures._local import local_effective_dimension as local_effective_dimension
