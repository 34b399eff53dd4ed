from ._comparison import compare_measures as compare_measures
from ._dashboard import build_workspace as build_workspace
from ._figures import illustrate as illustrate
from ._runs import load_runs as load_runs
from ._summary import group_runs as group_runs
from ._summary import summarize as summarize
from ._write import write_report as write_report
