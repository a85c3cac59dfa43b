"""Where keelmark keeps things on this machine."""

from __future__ import annotations

import os


def _own_folder(variable: str, usual: str) -> str:
    return os.path.join(os.path.expanduser(os.environ.get(variable) or usual), "keelmark")


def usual_store_folder() -> str:
    return os.path.abspath(_own_folder("XDG_DATA_HOME", "~/.local/share"))


def store_folder(given: str | os.PathLike[str] | None = None) -> str:
    path = given or os.environ.get("KEELMARK_STORE") or usual_store_folder()
    return os.path.abspath(os.path.expanduser(path))


def config_path(name: str) -> str:
    """One of the user's own files. None lies in a store, so evidence cannot vouch for itself or name an address."""
    return os.path.join(_own_folder("XDG_CONFIG_HOME", "~/.config"), name)


def state_path(*names: str) -> str:
    """What this machine remembers about other parties, whichever store it was working for."""
    return os.path.join(_own_folder("XDG_STATE_HOME", "~/.local/state"), *names)
