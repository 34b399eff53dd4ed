"""Kronecker factors of the Fisher, and their spectrum."""

from gengap.fisher.kfac import KroneckerFactors

from ._api import fisher_spectrum, kronecker_factors
from ._options import check_count, check_options
from ._spectrum import BlockSpectrum, Spectrum
