"""Where a store was when it last signed. That tells a copy, which needs a key of its own, from the store itself.

Whatever stands at the same path on the same machine is the store itself, so an old backup put there is a rollback.
"""

from __future__ import annotations

import ctypes
import os
import sys
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from keelmark.folders import usual_store_folder
from keelmark.store.small_files import read_checked, write_checked
from keelmark.store.store import Store

PLACE_FILE = "place"

_KEPT = 20  # Of the machines and paths that it has had.
_NETWORK_DISKS = ("nfs", "cifs", "smb", "afs", "ceph", "lustre", "gpfs", "beegfs", "fuse", "9p", "virtiofs")


class StorePlace(NamedTuple):
    path: str
    inode: int  # Of the log's folder. Renaming keeps it, and copying does not.
    machine: str  # Empty where the system has no id, as in most containers.
    host: str
    machines: list[str]  # That it has been on, latest first.
    usual_paths: list[str]  # At which it has been a home's default store, latest first.


def last_place(store: Store) -> StorePlace | None:
    with suppress(OSError, ValueError, TypeError):
        place = StorePlace(*read_checked(store.path / PLACE_FILE))
        if list(map(type, place)) == [str, int, str, str, list, list]:
            return place._replace(usual_paths=list(map(str, place.usual_paths)))
    return None


def present_place(store: Store, last: StorePlace | None) -> StorePlace:
    def with_earlier(present: str, earlier: list[str]) -> list[str]:
        return [present, *(each for each in earlier if each != present)][:_KEPT] if present else earlier

    path, machine = os.path.realpath(store.path), _machine_id()
    host = "" if sys.platform == "darwin" else os.uname().nodename  # A Mac's changes with the network.
    machines = with_earlier(machine, last.machines if last else [])
    usual_paths = with_earlier(path if _is_usual(path) else "", last.usual_paths if last else [])
    return StorePlace(path, os.stat(f"{path}/log").st_ino, machine, host, machines, usual_paths)


def keep_place(store: Store, place: StorePlace) -> None:
    write_checked(store.path / PLACE_FILE, place)


def is_copy(last: StorePlace, here: StorePlace) -> bool:
    """Whether the store at `last` may still be in use, apart from this one."""
    is_other_machine = bool(last.machine and here.machine) and last.machine != here.machine
    if last.inode != here.inode:
        return is_other_machine or last.host != here.host or _holds_another_store(last.path, here)
    # The same inode on another machine: a cloned disk or image, unless the two machines share the one disk.
    if is_other_machine:
        return here.machine not in last.machines and not _file_system(here.path).startswith(_NETWORK_DISKS)
    return last.host != here.host and _file_system(here.path) == "overlay"


def names_of(store: Store) -> list[str]:
    """Its path and, if it has come along with a home that was moved or copied, the paths that it had there."""
    path = os.path.realpath(store.path)
    last = last_place(store) if _is_usual(path) else None
    return [path, *(each for each in (last.usual_paths if last else ()) if each != path)]


def _is_usual(path: str) -> bool:
    return path == os.path.realpath(usual_store_folder())


def _holds_another_store(path: str, here: StorePlace) -> bool:
    try:
        return not os.path.samefile(f"{path}/log", f"{here.path}/log")
    except (OSError, ValueError) as error:
        return isinstance(error, PermissionError)  # It is someone else's now.


@cache
def _machine_id() -> str:
    """Hashed, since a system's own id is not to be passed on."""
    found = b""
    if sys.platform == "darwin":
        uuid, wait = ctypes.create_string_buffer(16), (ctypes.c_long * 2)(5, 0)
        found = b"" if ctypes.CDLL(None).gethostuuid(uuid, wait) else uuid.raw
    else:
        with suppress(OSError):
            found = Path("/etc/machine-id").read_bytes().strip()
    return sha256(b"keelmark " + found).hexdigest()[:16] if found else ""


def _file_system(path: str) -> str:
    """The type of the one that holds the path. Only Linux tells."""
    with suppress(OSError):
        device = os.stat(path).st_dev
        for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
            if line.split()[2] == f"{os.major(device)}:{os.minor(device)}":
                return line.partition(" - ")[2].split()[0]
    return ""
