"""How each kind of layer adds to the Kronecker factors. A new kind is one more `LayerRule`."""

from ._attention import ATTENTION_RULES
from ._calls import Call, KroneckerCall, Site
from ._convolution import CONVOLUTION_RULES
from ._embedding import EMBEDDING_RULES
from ._interceptor import Interceptor
from ._linear import LINEAR_RULES, LinearCall
from ._normalization import NORM_RULES, NormCall
from ._taps import Receiver

RULES = {**LINEAR_RULES, **CONVOLUTION_RULES, **EMBEDDING_RULES, **NORM_RULES, **ATTENTION_RULES}
