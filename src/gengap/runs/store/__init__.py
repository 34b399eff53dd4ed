"""The files of a run's folder. Every released format is read here, and nowhere else."""

import lazy_loader

# Lazy, so that a report and a sweep's launcher do not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
