from ._plots import plot_history as plot_history
from ._plots import plot_spectrum as plot_spectrum
from ._progress import EpochProgress as EpochProgress
from ._progress import Printer as Printer
from ._style import COLORS as COLORS
from ._style import paper_style as paper_style
from ._style import render as render
from ._tracking import Tracker as Tracker
