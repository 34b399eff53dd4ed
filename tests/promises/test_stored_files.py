"""The spectra and certificates that a release's library saved open whole."""

import json

import pytest

from gengap import Spectrum, verify
from tests.promises.compare import assert_kept
from tests.promises.release_1.certificates import DATA, SETTINGS, SHARED, factory
from tests.promises.release_1.stored import FOLDER, released
from tests.promises.values import plain

LIBRARY = FOLDER / "library"


def test_a_spectrum_opens():
    spectrum, expected = Spectrum.load(LIBRARY / "spectrum.safetensors"), released("library")
    assert_kept(plain(spectrum), expected["spectrum"])
    assert_kept(spectrum.layer_shares(), expected["shares"])
    assert_kept(spectrum.effective_dimension(1e6, 0.003), expected["dimension"])


@pytest.mark.parametrize("name", SETTINGS)
def test_a_certificate_verifies_with_every_term(name):
    certified = verify(LIBRARY / name, factory, DATA, **SHARED)
    terms = json.loads((LIBRARY / name / "certificate.json").read_text())
    del terms["format"]  # A later version may state it in its own.
    assert_kept(plain(certified.certificate), terms)
    assert_kept(plain(certified.network()), released("library")[name])


def test_a_certificate_is_estimated_afresh():
    stored, fresh = (
        verify(LIBRARY / "stochastic", factory, DATA, **SHARED, fresh=fresh).certificate
        for fresh in (False, True)
    )
    assert fresh.sampling_seed != stored.sampling_seed
    assert fresh.kl == stored.kl
