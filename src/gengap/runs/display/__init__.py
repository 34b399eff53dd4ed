"""What a run shows: lines in the terminal, plots, and its mirror in wandb."""

import lazy_loader

# Lazy, so that a report does not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
