"""ECDSA signature checks (FIPS 186), for a verifier that has no libraries. Inputs are public."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from keelmark.proof.multiples import doublings, signed_bits

Jacobian = tuple[int, int, int]  # (X, Y, Z), where x = X/Z² and y = Y/Z³. Z = 0 is infinity.


class Curve(NamedTuple):
    """y² = x³ - 3x + b modulo `prime`, with a base point of prime `order`."""

    prime: int
    b: int
    order: int
    base_x: int
    base_y: int
    key_prefix: bytes  # The DER of a SubjectPublicKeyInfo, up to its two coordinates.

    def double(self, point: Jacobian) -> Jacobian:
        p, (x, y, z) = self.prime, point
        yy, zz = y * y % p, z * z % p
        s, m = 4 * x * yy % p, 3 * (x - zz) * (x + zz) % p
        x3 = (m * m - 2 * s) % p
        return x3, (m * (s - x3) - 8 * yy * yy) % p, 2 * y * z % p

    def add(self, one: Jacobian, other: Jacobian) -> Jacobian:
        p, (x1, y1, z1), (x2, y2, z2) = self.prime, one, other
        if not z1 or not z2:
            return one if z1 else other
        zz1, zz2 = z1 * z1 % p, z2 * z2 % p
        u, s = x1 * zz2 % p, y1 * z2 * zz2 % p
        h, r = (x2 * zz1 - u) % p, (y2 * z1 * zz1 - s) % p
        if h == 0:
            return (1, 1, 0) if r else self.double(one)
        hh = h * h % p
        x3 = (r * r - h * hh - 2 * u * hh) % p
        return x3, (r * (u * hh - x3) - s * h * hh) % p, h * z1 * z2 % p

    def verifies(self, x: int, y: int, digest: bytes, r: int, s: int) -> bool:
        p, n = self.prime, self.order
        if not (0 < r < n and 0 < s < n and x < p and y < p) or (y * y - x**3 + 3 * x - self.b) % p:
            return False
        inverse = pow(s, -1, n)
        u = int.from_bytes(digest[: n.bit_length() // 8], "big") * inverse % n
        v = r * inverse % n
        point = (1, 1, 0)
        for factor, start in ((u, (self.base_x, self.base_y, 1)), (v, (x, y, 1))):
            multiples = doublings(start, self.double, n.bit_length())
            for bit, sign in signed_bits(factor):
                x2, y2, z2 = multiples[bit]
                point = self.add(point, (x2, sign * y2, z2))
        return point[2] != 0 and point[0] * pow(point[2], -2, p) % p % n == r


P256 = Curve(
    prime=2**256 - 2**224 + 2**192 + 2**96 - 1,
    b=0x5AC635D8AA3A93E7B3EBBD55769886BC651D06B0CC53B0F63BCE3C3E27D2604B,
    order=0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551,
    base_x=0x6B17D1F2E12C4247F8BCE6E563A440F277037D812DEB33A0F4A13945D898C296,
    base_y=0x4FE342E2FE1A7F9B8EE7EB4A7C0F9E162BCE33576B315ECECBB6406837BF51F5,
    key_prefix=bytes.fromhex("3059301306072a8648ce3d020106082a8648ce3d03010703420004"),
)
P384 = Curve(
    prime=2**384 - 2**128 - 2**96 + 2**32 - 1,
    b=0xB3312FA7E23EE7E4988E056BE3F82D19181D9C6EFE8141120314088F5013875AC656398D8A2ED19D2A85C8EDD3EC2AEF,
    order=0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFC7634D81F4372DDF581A0DB248B0A77AECEC196ACCC52973,
    base_x=0xAA87CA22BE8B05378EB1C71EF320AD746E1D3B628BA79B9859F741E082542A385502F25DBF55296C3A545E3872760AB7,
    base_y=0x3617DE4A96262C6F5D9E98BF9292DC29F8F41DBD289A147CE9DA3113B5F0B8C00A60B1CE1D7E819D7A431D7C90EA0E5F,
    key_prefix=bytes.fromhex("3076301006072a8648ce3d020106052b8104002203620004"),
)


def _der_integer(number: int) -> bytes:
    content = number.to_bytes(number.bit_length() // 8 + 1, "big")
    return bytes([0x02, len(content)]) + content


@lru_cache(maxsize=64)  # Many sessions share one Rekor entry.
def ecdsa_verifies(curve: Curve, key_info: bytes, digest: bytes, signature: bytes) -> bool:
    """`key_info` is a SubjectPublicKeyInfo and `signature` a pair of integers, both in DER."""
    width = curve.prime.bit_length() // 8
    if key_info[: -2 * width] != curve.key_prefix or not 8 <= len(signature) <= 2 * width + 8:
        return False
    x, y = divmod(int.from_bytes(key_info[-2 * width :], "big"), 1 << 8 * width)
    split = 4 + signature[3]
    r, s = int.from_bytes(signature[4:split], "big"), int.from_bytes(signature[split + 2 :], "big")
    pair = _der_integer(r) + _der_integer(s)
    return signature == bytes([0x30, len(pair)]) + pair and curve.verifies(x, y, digest, r, s)
