import functools

import pytest

import gengap
from tests.pacbayes.builders import KINDS, blobs, network


@pytest.fixture(scope="session")
def certified():
    """The certified classifier of each kind, on `blobs(600)` with the test set `blobs(200, 1)`."""

    @functools.cache
    def of_kind(kind):
        return gengap.certify(network, blobs(600), KINDS[kind], test_data=blobs(200, 1))

    return of_kind
