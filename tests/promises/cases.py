import pytest


def cases(names, is_quick):
    return [pytest.param(name, marks=() if is_quick(name) else pytest.mark.slow) for name in names]
