"""Multiplies points on a curve from their doublings, which are kept, since one key often signs many anchors."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

CurvePoint = TypeVar("CurvePoint")


@lru_cache(maxsize=32)
def doublings(point: CurvePoint, double: Callable[[CurvePoint], CurvePoint], bits: int) -> list[CurvePoint]:
    """The point times 1, 2, 4 and so on, for a factor of up to `bits` bits."""
    multiples = [point]
    for _ in range(bits):
        multiples.append(double(multiples[-1]))
    return multiples


def signed_bits(factor: int) -> list[tuple[int, int]]:
    """The fewest pairs (bit, sign) whose sign * 2**bit add up to `factor`: about one for three bits."""
    pairs, bit = [], 0
    while factor:
        if factor & 1:
            pairs.append((bit, sign := 2 - factor % 4))
            factor -= sign
        factor, bit = factor >> 1, bit + 1
    return pairs
