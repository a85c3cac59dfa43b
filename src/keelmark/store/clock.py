"""Tells how much time has surely passed, whatever the wall clock says, and notes when each head was signed.

The time since boot cannot be set, so it is believed. What the wall clock adds to it is a jump: a night that the machine
was off, or a mistake. A short jump counts once the clock has kept to it for a day. A long one needs a person's word.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

CLOCK_FILE = "clock"
PROBATION = 86400  # Seconds.
LONGEST_JUMP = 14 * 86400
_DRIFT = 60

Position = tuple[int, int]  # In a store's log: the number of an origin, and a count of its heads.


class ClockTime(NamedTuple):
    """`boot` is empty for a time that is known only from an old record."""

    wall: float
    boot: str = ""
    uptime: float = 0
    is_trusted: bool = False  # A person has said that the clock is right, and so were its jumps.

    def is_same_boot(self, earlier: ClockTime) -> bool:
        return bool(self.boot) and earlier.boot == self.boot and earlier.uptime <= self.uptime

    def follows_evenly(self, earlier: ClockTime) -> bool:
        """Whether the clock has not jumped since, by as much as a second."""
        return self.is_same_boot(earlier) and abs(self.wall - self.uptime - earlier.wall + earlier.uptime) < 1


def read_clock(*, is_trusted: bool = False) -> ClockTime:
    # Both count sleep: the first on Linux, the second on macOS.
    uptime = time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
    return ClockTime(time.time(), _boot(), uptime, is_trusted)


@cache
def _boot() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
    except OSError:  # On one machine, an uptime that grew is time that passed, even across a restart.
        return os.uname().nodename.encode(errors="replace").hex()[:32] or "0"


class _Step(NamedTuple):
    """What happened between one reading and the next."""

    sure: float
    jump: float  # Zero for a long one.
    probation: float  # How much of a probation it serves.


def _step(earlier: ClockTime, later: ClockTime) -> _Step:
    shown = later.wall - earlier.wall
    if same_boot := later.is_same_boot(earlier):
        sure = later.uptime - earlier.uptime
    else:  # Old records say nothing of the uptime, so a likely gap after them is believed.
        is_likely = not earlier.boot and (not later.boot or shown <= max(LONGEST_JUMP, later.uptime))
        sure = max(0, shown) if is_likely else 0
    jump = shown - sure if abs(shown - sure) <= LONGEST_JUMP and earlier.boot else 0
    return _Step(sure, jump, sure if same_boot else sure + max(0, jump))


def ages_of(readings: Sequence[ClockTime]) -> list[float]:
    """Return, for each reading, the seconds that have surely passed between it and the last one."""
    steps = [_step(*pair) for pair in pairwise(readings)]
    sure = list(accumulate((step.sure for step in steps), initial=0.0))
    jumps = list(accumulate((step.jump for step in steps), initial=0.0))
    served = list(accumulate((step.probation for step in steps), initial=0.0))
    probation_began = max((at for at, each in enumerate(served) if each <= served[-1] - PROBATION), default=0)
    kept_to = min(jumps[probation_began:])
    # A clock that was behind gains nothing by being put right, so jumps count from the highest that it had shown.
    ages = [sure[-1] - then + max(0, kept_to - peak) for then, peak in zip(sure, accumulate(jumps, max))]
    if last := max((at for at, reading in enumerate(readings) if reading.is_trusted), default=0):
        right = readings[last].wall
        shown = accumulate((each.wall if each.wall <= right else 0 for each in readings[:last]), max)
        for at, wall in enumerate(shown):
            if readings[at].wall <= right:
                ages[at] = max(ages[at], ages[last] + right - wall)
    return list(accumulate(reversed(ages), max))[::-1]


def doubt_about(readings: Sequence[ClockTime], period: int) -> float:
    """The most seconds that go uncounted, of any reading that would be older than `period` if they counted."""
    trusting = ages_of([*readings[:-1], readings[-1]._replace(is_trusted=True)])
    doubt = max((shown - age for age, shown in zip(ages_of(readings), trusting) if age <= period < shown), default=0)
    return doubt if doubt > _DRIFT else 0


def mark_line(position: Position, reading: ClockTime) -> str:
    """The newline comes first, so that a line which was cut off spoils no other."""
    wall, boot, uptime, is_trusted = reading
    return f"\n{position[0]} {position[1]} {wall:.3f} {boot or '-'} {uptime:.3f} {is_trusted:d}"


def add_mark(store: Path, position: Position, reading: ClockTime) -> None:
    """The heads before `position` were signed by the time of `reading`. The caller holds the log's lock."""
    with open(os.open(store / CLOCK_FILE, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "w") as file:
        file.write(mark_line(position, reading))


def note_signing(store: Path, origin: int, before: int, after: int) -> None:
    """Never raises: without a mark, the heads only count from the next one."""
    with suppress(OSError):
        if not (store / CLOCK_FILE).exists():  # The first mark tells where the unmarked heads end.
            add_mark(store, (origin, before), read_clock())
        add_mark(store, (origin, after), read_clock())


def read_marks(path: Path) -> Iterator[tuple[Position, ClockTime]]:
    with suppress(FileNotFoundError), open(path, errors="replace") as file:
        for line in file:
            with suppress(ValueError):
                origin, size, wall, boot, uptime, is_trusted = line.split()
                yield (
                    (int(origin), int(size)),
                    ClockTime(float(wall), boot.strip("-"), float(uptime), is_trusted == "1"),
                )
