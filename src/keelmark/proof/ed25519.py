"""Ed25519 signature checks (RFC 8032), for a verifier that has no libraries.

Every input is public, so nothing here needs to take constant time. Never sign with this code.
"""

from __future__ import annotations

from functools import lru_cache
from hashlib import sha512

from keelmark.proof.multiples import doublings, signed_bits

_ED_PRIME = 2**255 - 19
_ED_ORDER = 2**252 + 27742317777372353535851937790883648493
_ED_D = -121665 * pow(121666, -1, _ED_PRIME) % _ED_PRIME
_ED_SQRT_MINUS_ONE = 0x2B8324804FC1DF0B2B4D00993DFBD7A72F431806AD2FE478C4EE1B274A0EA0B0
_ED_BASE_X = 0x216936D3CD6E53FEC0A4E231FDD6DC5C692CC7609525A7B2C9562D608F25D51A
_ED_BASE_Y = 4 * pow(5, -1, _ED_PRIME) % _ED_PRIME

EdPoint = tuple[int, int, int, int]  # (X, Y, Z, T), where x = X/Z, y = Y/Z and xy = T/Z.
_ED_BASE = (_ED_BASE_X, _ED_BASE_Y, 1, _ED_BASE_X * _ED_BASE_Y % _ED_PRIME)


def _ed_add(one: EdPoint, other: EdPoint) -> EdPoint:
    p = _ED_PRIME
    (x1, y1, z1, t1), (x2, y2, z2, t2) = one, other
    a, b = (y1 - x1) * (y2 - x2) % p, (y1 + x1) * (y2 + x2) % p
    c, d = 2 * _ED_D * t1 * t2 % p, 2 * z1 * z2 % p
    e, f, g, h = b - a, d - c, d + c, b + a
    return e * f % p, g * h % p, f * g % p, e * h % p


def _ed_double(point: EdPoint) -> EdPoint:
    return _ed_add(point, point)


def _ed_decode(encoded: bytes) -> EdPoint | None:
    p = _ED_PRIME
    sign, y = divmod(int.from_bytes(encoded, "little"), 1 << 255)
    if y >= p:
        return None
    square = (y * y - 1) * pow(_ED_D * y * y + 1, -1, p) % p
    x = pow(square, (p + 3) // 8, p)
    if x * x % p != square:
        x = x * _ED_SQRT_MINUS_ONE % p
    if x * x % p != square or (x == 0 and sign):
        return None
    if x & 1 != sign:
        x = p - x
    return x, y, 1, x * y % p


def _ed_has_small_order(point: EdPoint) -> bool:
    for _ in range(3):
        point = _ed_add(point, point)
    return point[0] == 0


@lru_cache(maxsize=64)  # Many sessions share one anchored checkpoint.
def ed25519_verifies(public: bytes, message: bytes, signature: bytes, *, prehashed: bool = False) -> bool:
    """Also refuses a key of small order, under which anyone could sign anything.

    With `prehashed` this is Ed25519ph, and `message` is the SHA-512 of what was signed.
    """
    if len(public) != 32 or len(signature) != 64:
        return False
    key, s = _ed_decode(public), int.from_bytes(signature[32:], "little")
    if key is None or s >= _ED_ORDER or _ed_has_small_order(key):
        return False
    domain = b"SigEd25519 no Ed25519 collisions\1\0" if prehashed else b""
    k = int.from_bytes(sha512(domain + signature[:32] + public + message).digest(), "little") % _ED_ORDER

    # R must equal sB - kA.
    point = (0, 1, 1, 0)
    for factor, start in ((s, _ED_BASE), (-k, key)):
        multiples = doublings(start, _ed_double, _ED_ORDER.bit_length())
        for bit, sign in signed_bits(factor):
            x, y, z, t = multiples[bit]
            point = _ed_add(point, (sign * x, y, z, sign * t))
    inverse = pow(point[2], -1, _ED_PRIME)
    x, y = point[0] * inverse % _ED_PRIME, point[1] * inverse % _ED_PRIME
    return (y | (x & 1) << 255).to_bytes(32, "little") == signature[:32]
