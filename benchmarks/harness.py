"""What every benchmark shares: a throwaway home, timing, and the rows of the results table.

A benchmark is a module here with a function `run(bench)`.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

PROJECT = Path(__file__).resolve().parents[1]
PEERS = PROJECT / ".tools/peers/bin"  # Has `python`, `attestroot`, `wakeprint`, `aileron` and so on.
KEELMARK = Path(sys.executable).with_name("keelmark")

PATIENCE = 4  # Seconds.

TABLE_HEAD = "| Work | keelmark | Beside | Ratio | Target |\n|---|---|---|---|---|"
_SCALES = {"s": [(1, "s"), (1e-3, "ms"), (1e-6, "µs")], "B": [(1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1, "B")]}


class Cost(NamedTuple):
    seconds: float
    memory: int  # Peak resident bytes.
    output: bytes


def command(*argv, stdin=b"", status=0, **options):
    """Run a program to its end and return what it cost. Any other exit status stops the benchmark."""
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as printed:
        given.write(stdin)
        given.seek(0)
        started = time.perf_counter()
        child = subprocess.Popen(list(map(str, argv)), stdin=given, stdout=printed, stderr=printed, **options)
        _, waited, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        child.returncode = os.waitstatus_to_exitcode(waited)
        printed.seek(0)
        output = printed.read()
    if status not in (None, child.returncode):
        raise RuntimeError(f"{argv} exited with {child.returncode}:\n{output[-2000:].decode(errors='replace')}")
    return Cost(seconds, usage.ru_maxrss * 1024, output)


def with_memory(*argv, **options):
    """As `command`. Linux counts the parent's memory in a child's peak, so a small process starts the program."""
    launcher = (
        "import os, sys, time; started = time.perf_counter();"
        "_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0);"
        "print('\\n', time.perf_counter() - started, usage.ru_maxrss); sys.exit(status != 0)"
    )
    output, seconds, kilobytes = command(sys.executable, "-I", "-S", "-c", launcher, *argv, **options).output.rsplit(
        b" ", 2
    )
    return Cost(float(seconds), int(kilobytes) * 1024, output)


def peak_memory(*argv, **options):
    return with_memory(*argv, **options).memory


def timed(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def interleaved(rounds, *contenders, patience=PATIENCE):
    """The median of what each function returns. They take turns, so that a busy machine slows all alike.

    No round begins after `patience` seconds: what takes that long varies little.
    """
    results, deadline = [], time.perf_counter() + patience
    while len(results) < rounds and (not results or time.perf_counter() < deadline):
        results.append([contender() for contender in contenders])
    return [statistics.median(column) for column in zip(*results)]


def disk_bytes(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def show(value, unit):
    scales = _SCALES.get(unit, [(1, unit)])
    scale, name = next((each for each in scales if abs(value) >= each[0]), scales[-1])
    return f"{value / scale:,.0f} {name}" if value / scale >= 100 else f"{value / scale:.3g} {name}"


class Bench:
    """`folder` is empty and is the working directory. HOME is inside it, and nothing else is inherited."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def compare(self, work, ours, peer, theirs, *, unit="s", target=None, higher_is_better=False):
        """`target` is how many times better than the peer we mean to be; below 1, how close to a floor."""
        ratio = ours / theirs if higher_is_better else theirs / ours
        goal = "" if target is None else f"{target:.3g}x, {'met' if ratio >= target else '**missed**'}"
        print(f"| {work} | {show(ours, unit)} | {peer} {show(theirs, unit)} | {ratio:.2f}x | {goal} |", flush=True)

    def measure(self, work, ours, *, unit="s", limit=None):
        goal = "" if limit is None else f"under {show(limit, unit)}, {'met' if ours <= limit else '**missed**'}"
        print(f"| {work} | {show(ours, unit)} | | | {goal} |", flush=True)
