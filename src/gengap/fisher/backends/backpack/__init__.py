"""The backend that runs on BackPACK."""

from ._backend import BackpackBackend, ExpandRule
