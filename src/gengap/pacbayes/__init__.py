"""Certificates for networks trained in a random subspace."""

import lazy_loader

# Lazy, so that a model which needs only the codes does not wait for the rest.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
