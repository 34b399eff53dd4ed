"""Tables, figures and pages made from run folders."""

from gengap.report._comparison import compare_measures
from gengap.report._runs import load_runs
from gengap.report._summary import summarize

__all__ = ["compare_measures", "load_runs", "summarize"]
