from ._run import main as main
from .jobs import borrow_gpus as borrow_gpus
from .jobs import parallel_jobs as parallel_jobs
