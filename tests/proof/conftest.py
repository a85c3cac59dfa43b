import pytest

from keelmark.fast_signatures import use_fast_signatures
from keelmark.proof.signatures import Library, ecdsa_verifies, ed25519_verifies
from keelmark.proof.x509 import key_verifies


@pytest.fixture(params=["plain Python", "library"])
def either_arithmetic(request, monkeypatch):
    """Runs a test as verify.py checks signatures, and again as an installed keelmark does."""
    monkeypatch.setattr(Library, "ed25519", None)
    monkeypatch.setattr(Library, "ecdsa", None)
    if request.param == "library":
        use_fast_signatures()
    for check in (ecdsa_verifies, ed25519_verifies, key_verifies):
        check.cache_clear()
