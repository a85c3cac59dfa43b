"""Opens the SQLite files under a store's `index` folder. All of them are derived, and safe to delete."""

from __future__ import annotations

import json
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from keelmark import __version__
from keelmark.store.layout import make_folders
from keelmark.store.store import INDEX_FOLDER, Store

_FAULTS = (sqlite3.DatabaseError, UnicodeDecodeError, json.JSONDecodeError)  # A changed byte can cause any of them.
_NOT_DAMAGE = tuple(f"SQLITE_{name}" for name in ("BUSY", "LOCKED", "FULL", "IOERR", "READONLY", "CANTOPEN", "NOMEM"))


@contextmanager
def open_index(store: Store, name: str, schema: str) -> Iterator[sqlite3.Connection]:
    """A damaged or outdated file is started afresh. A read-only store gets a database in memory."""
    path = store.path / INDEX_FOLDER / f"{name}.sqlite"
    try:
        make_folders(str(path.parent))
        try:
            connection = _connect(path, schema)
        except _FAULTS as error:
            if not _is_damage(error):
                raise
            _delete(path)
            connection = _connect(path, schema)
    except (OSError, sqlite3.Error):
        connection = sqlite3.connect(":memory:", check_same_thread=False)
        connection.executescript(schema)
    with closing(connection):
        try:
            yield connection
            connection.commit()
        except _FAULTS as error:
            if _is_damage(error):
                _delete(path)
            raise OSError(0, f"{error}; run the command again", str(path)) from None


def storable(text: str) -> str:
    """SQLite takes no lone surrogate, which recorded text and a command line can both hold."""
    return text.encode(errors="replace").decode()


def _connect(path: Path, schema: str) -> sqlite3.Connection:
    version = zlib.crc32(f"{__version__}{schema}".encode()) >> 1
    path.touch(0o600)
    connection = sqlite3.connect(path, timeout=60, check_same_thread=False)
    try:
        connection.execute("PRAGMA synchronous = OFF")
        (found,) = connection.execute("PRAGMA user_version").fetchone()
        if found not in (0, version):
            raise sqlite3.DatabaseError("outdated")
        if found == 0:
            connection.executescript(f"BEGIN IMMEDIATE; {schema}; PRAGMA user_version = {version}; COMMIT")
    except _FAULTS:
        connection.close()
        raise
    return connection


def _is_damage(error: Exception) -> bool:
    return not (getattr(error, "sqlite_errorname", None) or "").startswith(_NOT_DAMAGE)


def _delete(path: Path) -> None:
    for each in path.parent.glob(f"{path.name}*"):
        with suppress(FileNotFoundError):
            each.unlink()
