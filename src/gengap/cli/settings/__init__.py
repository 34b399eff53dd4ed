"""From a command's words and the user's presets to a job's settings."""

from ._arguments import quoted, with_implied_overrides
from ._mistakes import explaining_mistakes
from ._options import Composer, resolved
from ._project import search_project
