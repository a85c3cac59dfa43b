"""Moved to signatures.py."""

from keelmark.proof.signatures import ed25519_verifies

__all__ = ["ed25519_verifies"]
