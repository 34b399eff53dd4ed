"""All that a certificate's soundness rests on, besides `pacbayes.coding` and `bounds`.

Read `_claim` first: it turns stored bytes into a bound, for certifying and for verifying alike.
"""

from ._arithmetic import in_float32
from ._certificate import Certificate
from ._certified import CERTIFICATE_FILE, Certified
from ._check import check, compare
from ._claim import Claim
from ._gaussian import Gaussian
from ._problem import Problem
from ._risk import SubspaceClassifier
from ._start import ModelFactory, seeded
from ._storage import CODE, POSTERIOR, PRIOR, pack
from ._subspace import Subspace
from ._task import Pair, Task, user_task
