"""The table of runs, its groups of seeds, and the scores of the measures."""

from ._columns import measure_columns
from ._comparison import OVERALL, Pool, compare_measures, pools, ranking
from ._groups import Group, group_runs, summarize
from ._labels import Wording, metric_labels, setting_label
from ._notices import notices
from ._runs import FIT_ERROR, load_runs
from ._series import series_along, split_by, swept_settings, tied_to
