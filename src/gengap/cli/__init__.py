"""Entry points; the only package that imports Hydra."""
