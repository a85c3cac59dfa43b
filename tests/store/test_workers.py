"""Each case runs in a process of its own, since the test runner may have threads, beside which nothing forks."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="work is shared only on Linux")

PRELUDE = """
import os
from keelmark.store.workers import shared_map
os.sched_getaffinity = lambda _: {0, 1}
parent = os.getpid()
"""


def printed(program):
    done = subprocess.run([sys.executable, "-c", PRELUDE + program], capture_output=True, text=True, timeout=60)
    return (done.stdout + done.stderr).strip()


def test_results_come_in_order_from_other_processes():
    program = """
found = list(shared_map(lambda n: (n, os.getpid()), range(100)))
print([n for n, _ in found] == list(range(100)), len({pid for _, pid in found} - {parent}))"""
    assert printed(program) == "True 2"


def test_the_work_of_a_worker_that_dies_is_still_done():
    program = "print(sum(shared_map(lambda n: os._exit(1) if n == 7 and os.getpid() != parent else n, range(100))))"
    assert printed(program) == "4950"


def test_an_error_reaches_the_caller_once():
    output = printed("list(shared_map(lambda n: 'x' * 100_000 * (1 // (n - 7) + 2), range(100)))")
    assert output.count("ZeroDivisionError") == 1


def test_work_that_returns_nothing_is_done_once():
    assert printed("list(shared_map(lambda n: os.write(1, b'x') and None, range(100)))") == "x" * 100


def test_workers_in_the_middle_of_long_work_end_with_a_caller_that_is_killed():
    """They hold the output open, so it ends only when they do."""
    program = """
import time
def work(n):
    os.kill(parent, 9)
    time.sleep(20)
    os.write(1, b"left behind")
list(shared_map(work, range(2), 1))"""
    assert printed(program) == ""
