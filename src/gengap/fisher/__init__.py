"""Kronecker factors of the Fisher, and their spectrum."""
