"""Tables, figures and pages made from run folders."""

import lazy_loader

# Lazy, so that only the dashboard waits for wandb.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
