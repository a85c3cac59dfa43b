"""A stretch of bytes that holds a secret."""

from typing import NamedTuple

MAX_VALUE_BYTES = 4096  # Only a value that is one unbroken run is followed further.
VAGUE_KINDS = frozenset({"password", "named-secret", "authorization", "cookie"})  # They do not say who issued it.
CHOSEN = "chosen"  # The kind of a value that the user named.


class Span(NamedTuple):
    start: int
    end: int
    kind: str
    fill: bytes = b""  # What takes its place, where asterisks would spoil an encoding that readers undo.
