"""The table of runs, its groups of seeds, and the scores of the measures."""

from ._columns import FIT_ERROR, GAP, measure_columns
from ._comparison import OVERALL, Pool, compare_groups, compare_measures, pools, ranking
from ._details import Details
from ._experiments import Experiment, experiments
from ._groups import Group, group_runs
from ._labels import Wording, metric_labels, setting_label, task_labels
from ._notices import notices
from ._runs import load_runs, read_runs
from ._series import series_along, split_by, split_by_task, swept_settings, tied_to
from ._summary import summarize, summarize_groups
