"""Appends, rotates and signs in a child process, which fails at its Nth call that changes the disk.

The fault is `kill` (SIGKILL before the call), `tear` (SIGKILL halfway through a write) or `full` (ENOSPC from then on).
"""

import errno
import os
import posix
import signal

from keelmark.capture.settle import settle
from keelmark.store.log import rotate_key
from support.ledgers import append

NEEDS_SPACE = ("pwrite", "mkdir", "fsync")
CHANGES = (*NEEDS_SPACE, "replace", "rename", "unlink", "ftruncate")


def inject(fault, step):
    calls = 0

    def failing(name, real):
        def call(*arguments, **options):
            nonlocal calls
            calls += 1
            if calls == step and name == "pwrite" and fault != "kill":
                file, data, offset = arguments
                real(file, data[: len(data) // 2], offset)
            if calls >= step and fault != "full":
                os.kill(os.getpid(), signal.SIGKILL)
            if calls >= step and name in NEEDS_SPACE:
                raise OSError(errno.ENOSPC, "No space left on device")
            return real(*arguments, **options)

        return call

    for name in CHANGES:
        call = failing(name, getattr(posix, name))
        setattr(posix, name, call)
        setattr(os, name, call)


def work(session, acknowledge):
    for turn in range(2):
        for number in range(2):
            append(session, text := f"record {turn}.{number}")
            acknowledge(text)
        settle(session)
    rotate_key(session.store)


def run_until_fault(session, fault, step):
    """Returns the acknowledged payloads, and whether the work ended before the fault came."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            inject(fault, step)
            work(session, lambda text: os.write(writing, text.encode() + b"\n"))
            os._exit(0)
        except OSError:
            os._exit(1)
        finally:
            os._exit(2)
    os.close(writing)
    with open(reading) as pipe:
        acknowledged = pipe.read().splitlines()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 1 if fault == "full" else -signal.SIGKILL)
    return acknowledged, status == 0
