"""The proof of a certificate, with `pacbayes.coding` and `bounds`. It takes its `Subject` on trust.

Read `_claim` first: it turns stored bytes into a bound, for certifying and for verifying alike.
"""

from ._arithmetic import full_precision, in_float32
from ._certificate import Certificate
from ._certified import CERTIFICATE_FILE, Certified, RefutedError
from ._check import check, compare, compare_logs, in_certified_order
from ._claim import Claim, flip_tolerance
from ._digests import tensor_digest
from ._gaussian import Gaussian
from ._groups import GroupNames, group_means, read_groups
from ._held_out import HeldOut, HeldOutCounts, HoldoutCertificate
from ._holdout import certify_holdout
from ._kernel import Headless, KernelClassifier, KernelHead
from ._order import certified_order, require_trusted_order, write_order
from ._picker import CLEARANCE, Picker, content_order
from ._pretrained import Pretrained, pretrained_parts
from ._problem import Problem
from ._proof import Loaded, Proof, Stored
from ._risk import SubspaceClassifier
from ._start import ModelFactory, seeded
from ._storage import POSTERIOR, PRIOR, pack, unpack, unpack_posterior, unpack_prior_mean
from ._subject import (
    VOUCHED_BUFFERS,
    Pair,
    Subject,
    own_code_assumptions,
    own_network_assumption,
    user_subject,
)
from ._subspace import Subspace
from ._whole_state import refuse_unstored_draws
