"""Python's half of the lock on a session that Node writes (docs/format/sdk.md).

Node has no `flock`, so writers take turns by creating a symbolic link. The Node SDK 0.1.0 also holds a lease
between its turns, which whoever takes a turn must revoke.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from stat import S_ISLNK

BUSY, REVOKED, HOLDER = 0, 1, 2  # Offsets in the lease file.
STALE_ELSEWHERE = 20  # Seconds. A holder in another container, or before a restart, cannot be asked after.
STALE_HERE = 600  # By then its process id has more likely passed to another program.


@cache
def place() -> str:
    """Process ids mean the same to two processes with the same place."""
    try:
        with open("/proc/sys/kernel/random/boot_id", encoding="ascii") as boot:
            return boot.read(8) + os.readlink("/proc/self/ns/pid")[5:-1]
    except OSError:
        return "-"


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        return True
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as status:
        return status.read().rpartition(b") ")[2][:1] != b"Z"
    return True


def _is_stale(holder: str, since: float) -> bool:
    pid, _, rest = holder.partition(" ")
    age = abs(time.time() - since)
    if pid.isdecimal() and len(pid) < 10 and rest.startswith(f"{place()} "):
        return age > STALE_HERE or not _is_running(int(pid))
    return age > STALE_ELSEWHERE


def _holder_of(path: str) -> str:
    """A copy of the store may have a plain file for the link. It names nobody, and so goes stale."""
    return os.readlink(path) if S_ISLNK(os.lstat(path).st_mode) else ""


def take_turn(path: str, wait: Callable[[], None]) -> None:
    """`wait` pauses, or raises when it has been long enough. Unlinking `path` ends the turn."""
    while True:
        try:
            os.symlink(f"{os.getpid()} {place()} {os.urandom(4).hex()}", path)
            return
        except FileExistsError:
            pass
        with suppress(FileNotFoundError):
            holder = _holder_of(path)
            if not _is_stale(holder, os.lstat(path).st_mtime):
                wait()
                continue
            take_turn(f"{path}.break", wait)  # Or a second breaker could remove the first one's new link.
            try:
                if _holder_of(path) == holder:
                    os.unlink(path)
            finally:
                os.unlink(f"{path}.break")


def revoke_lease(path: str, wait: Callable[[], None]) -> None:
    """Call this during a turn. The holder sets BUSY and then reads REVOKED, so one of us sees the other."""
    try:
        lease = os.open(path, os.O_RDWR)
    except FileNotFoundError:
        return
    try:
        while True:
            state = os.pread(lease, 128, 0).decode("ascii", "replace").ljust(HOLDER)
            busy, revoked = state[BUSY] == "1", state[REVOKED] == "1"
            abandoned = busy and _is_stale(state[HOLDER:], os.fstat(lease).st_mtime)
            if not revoked:  # Only once, and after reading the file's age, which writing resets.
                os.pwrite(lease, b"1", REVOKED)
            if abandoned or (revoked and not busy):
                break
            if revoked:
                wait()
        os.unlink(path)
    finally:
        os.close(lease)
