"""Readers of data sets, and the DataModule that serves them."""

import lazy_loader

# Lazy, so that reading data does not wait for Lightning.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
