from ._certificate import Certificate as Certificate
from ._certified import Certified as Certified
from ._design import Schedule as Schedule
from ._settings import Settings as Settings
from ._subspace import Subspace as Subspace
