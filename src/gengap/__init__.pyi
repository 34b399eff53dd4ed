from . import bounds as bounds
from ._errors import GengapError as GengapError
