"""Sets of record numbers, written as ranges: `0-5,9`."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator


class Seqs:
    """Holds the ranges and not their members, so that a huge range costs nothing."""

    def __init__(self, ranges: Iterable[tuple[int, int]] = ()) -> None:
        self.ranges: list[tuple[int, int]] = []  # (first, last), sorted and apart.
        for first, last in sorted(ranges):
            if self.ranges and first <= self.ranges[-1][1] + 1:
                self.ranges[-1] = self.ranges[-1][0], max(last, self.ranges[-1][1])
            else:
                self.ranges.append((first, last))

    @classmethod
    def of(cls, seqs: Iterable[int]) -> Seqs:
        return seqs if isinstance(seqs, Seqs) else cls((seq, seq) for seq in seqs)

    @classmethod
    def parse(cls, text: object) -> Seqs:
        """Raises ValueError."""
        ranges = []
        for part in text.split(",") if isinstance(text, str) else [""]:
            found = re.fullmatch(r" *([0-9]{1,15})(?:-([0-9]{1,15}))? *", part)
            if not found or int(found[1]) > int(found[2] or found[1]):
                raise ValueError(f"{part[:40]!r} is neither a record number nor a range such as 3-7")
            ranges.append((int(found[1]), int(found[2] or found[1])))
        return cls(ranges)

    def __contains__(self, seq: int) -> bool:
        after = bisect_right(self.ranges, (seq, float("inf")))
        return after > 0 and seq <= self.ranges[after - 1][1]

    def __iter__(self) -> Iterator[int]:
        return (seq for first, last in self.ranges for seq in range(first, last + 1))

    def __bool__(self) -> bool:
        return bool(self.ranges)

    def __str__(self) -> str:
        return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in self.ranges)
