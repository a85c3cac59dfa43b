"""RSA signature checks (RFC 8017), for a verifier that has no libraries. Inputs are public."""

from __future__ import annotations

import hashlib
from typing import NamedTuple

MIN_RSA_BITS, MAX_RSA_BITS = 2048, 8192

# The DER of a DigestInfo, up to the digest.
_DIGEST_INFO = {
    "sha256": bytes.fromhex("3031300d060960864801650304020105000420"),
    "sha384": bytes.fromhex("3041300d060960864801650304020205000430"),
    "sha512": bytes.fromhex("3051300d060960864801650304020305000440"),
}


class RsaKey(NamedTuple):
    modulus: int
    exponent: int

    def usable(self) -> bool:
        sized = self.modulus > 0 and MIN_RSA_BITS <= self.modulus.bit_length() <= MAX_RSA_BITS
        return sized and 3 <= self.exponent < 1 << 64 and self.exponent & 1 == 1

    def _opened(self, signature: bytes) -> int:
        """Zero, which no padding accepts, for a signature out of range."""
        number = int.from_bytes(signature, "big")
        if not self.usable() or len(signature) != (self.modulus.bit_length() + 7) // 8 or number >= self.modulus:
            return 0
        return pow(number, self.exponent, self.modulus)

    def verifies_pkcs1(self, hash_name: str, message: bytes, signature: bytes) -> bool:
        """Builds the one valid padding and compares, so there is no parser to fool."""
        tail = b"\0" + _DIGEST_INFO[hash_name] + hashlib.new(hash_name, message).digest()
        return self._opened(signature) == int.from_bytes(b"\1" + tail.rjust(len(signature) - 2, b"\xff"), "big")

    def verifies_pss(self, hash_name: str, salt_bytes: int, message: bytes, signature: bytes) -> bool:
        """With MGF1 over the same hash."""
        digest, bits = hashlib.new(hash_name, message).digest(), self.modulus.bit_length() - 1
        opened, block_bytes = self._opened(signature), (bits + 7) // 8 - len(digest) - 1
        if opened & 0xFF != 0xBC or opened >> bits or not 0 <= salt_bytes < block_bytes:
            return False
        masked, seed_number = divmod(opened >> 8, 1 << 8 * len(digest))
        seed = seed_number.to_bytes(len(digest), "big")
        rounds = range(block_bytes // len(digest) + 1)
        mask = b"".join(hashlib.new(hash_name, seed + count.to_bytes(4, "big")).digest() for count in rounds)
        block = (masked ^ int.from_bytes(mask[:block_bytes], "big")) % (1 << bits - 8 * len(digest) - 8)
        marker, salt = divmod(block, 1 << 8 * salt_bytes)
        salted = bytes(8) + digest + salt.to_bytes(salt_bytes, "big")
        return marker == 1 and hashlib.new(hash_name, salted).digest() == seed
