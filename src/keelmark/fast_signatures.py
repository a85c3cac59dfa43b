"""Has `cryptography` do the arithmetic of signature checks, which is slow in plain Python."""

from __future__ import annotations

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, utils

from keelmark.proof.signatures import P256, P384, Curve, Library

_CURVES = {P256: (ec.SECP256R1(), hashes.SHA256()), P384: (ec.SECP384R1(), hashes.SHA384())}


def use_fast_signatures() -> None:
    """Changes no answer, and holds for the whole process."""
    Library.ed25519, Library.ecdsa = _ed25519_holds, _ecdsa_holds


def _ed25519_holds(public: bytes, message: bytes, signature: bytes) -> bool:
    try:
        ed25519.Ed25519PublicKey.from_public_bytes(public).verify(signature, message)
    except InvalidSignature:
        return False
    return True


def _ecdsa_holds(curve: Curve, x: int, y: int, hashed: int, r: int, s: int) -> bool:
    """`hashed` has been cut to the curve's width, so it is passed as a hash of that width, whichever made it."""
    named, width = _CURVES[curve]
    key = ec.EllipticCurvePublicNumbers(x, y, named).public_key()
    digest = hashed.to_bytes(width.digest_size, "big")
    try:
        key.verify(utils.encode_dss_signature(r, s), digest, ec.ECDSA(utils.Prehashed(width)))
    except InvalidSignature:
        return False
    return True
