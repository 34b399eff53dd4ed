"""Entry points; the only package that imports Hydra."""

from ._gpus import borrow_gpus, parallel_jobs
