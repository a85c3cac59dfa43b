"""A stretch of bytes that holds a secret."""

from typing import NamedTuple

MAX_VALUE_BYTES = 4096  # Only a value that is one unbroken run is followed further.
VAGUE_KINDS = frozenset({"password", "named-secret", "authorization", "cookie"})  # They do not say who issued it.


class Span(NamedTuple):
    start: int
    end: int
    kind: str
