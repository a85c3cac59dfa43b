"""Keeps copies of settings, which often hold tokens, where only the user can read them and git passes over them."""

from __future__ import annotations

import glob
import os
import time
from itertools import count
from pathlib import Path

from keelmark.folders import state_path
from keelmark.store.layout import make_folders, write_file

_MARK = ".keelmark-backup-"


def hide_from_git(folder: Path) -> None:
    """A folder's own ignore file overrules those above it, as in a home that is a repository."""
    write_file(str(folder / ".gitignore"), b"*\n")


def back_up(path: Path, content: bytes) -> Path:
    return _keep(path.parent, f"{path.name}{_MARK}{time.strftime('%Y%m%d-%H%M%S')}", content)


def backups_beside(path: Path) -> list[Path]:
    """Version 0.1.0 left them there, and their temporary files if it was killed."""
    found = [each for dot in ("", ".") for each in path.parent.glob(f"{dot}{glob.escape(path.name)}{_MARK}*")]
    return sorted(each for each in found if each.is_file() and not each.is_symlink())


def move_backups(path: Path) -> str:
    """Takes away the backups beside `path`. Returns what to tell the user, if there were any."""
    moved = []
    for old in backups_beside(path):
        moved.append(_keep(path.parent, old.name, old.read_bytes()))
        old.unlink()
    if not moved:
        return ""
    what = "An older backup" if len(moved) == 1 else f"{len(moved)} older backups"
    return (
        f"{what} of {path} went to {moved[0].parent}, out of git's reach. "
        "If one was ever committed, replace the keys in it."
    )


def _keep(origin: Path, name: str, content: bytes) -> Path:
    root = Path(state_path("backups")).absolute()
    folder = root.joinpath(*Path(os.path.abspath(origin)).parts[1:])
    make_folders(str(folder))
    root.chmod(0o700)
    hide_from_git(root)
    backup = next(path for n in count() if not (path := folder / (f"{name}-{n}" if n else name)).exists())
    write_file(str(backup), content)
    return backup
