"""Entry points; the only package that imports Hydra."""

import lazy_loader

# Lazy, so that each command imports only what it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
