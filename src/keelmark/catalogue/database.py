"""Works on the SQLite files under a store's `index` folder. All of them are derived, and safe to delete."""

from __future__ import annotations

import json
import sqlite3
import threading
import zlib
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from keelmark import __version__
from keelmark.store.layout import make_folders
from keelmark.store.stamps import file_stamp
from keelmark.store.store import INDEX_FOLDER, Store

Answer = TypeVar("Answer")

_FAULTS = (sqlite3.DatabaseError, UnicodeDecodeError, json.JSONDecodeError)  # A changed byte can cause any of them.
_NOT_DAMAGE = tuple(f"SQLITE_{name}" for name in ("BUSY", "LOCKED", "FULL", "IOERR", "READONLY", "CANTOPEN", "NOMEM"))

# A server would otherwise read every session again for each request. By file: its stamp, and what stands in for it.
_kept: dict[Path, tuple[str, sqlite3.Connection]] = {}
_keeping = threading.RLock()


def with_index(
    store: Store, name: str, schema: str, work: Callable[[sqlite3.Connection], Answer], *, keep: bool = False
) -> Answer:
    """`work` brings the index up to date and asks it. It starts again if the file fails, or an erasure deletes it.

    A damaged or outdated file is started afresh. For one that cannot be written, a copy in memory stands in, and
    with `keep` it goes on doing so until the file changes.
    """
    path = store.path / INDEX_FOLDER / f"{name}.sqlite"
    if not (keep and _kept_for(path)):
        for _ in range(2):
            try:
                connection = _connect(path, schema)
            except OSError:
                break
            except _FAULTS as error:
                _delete_if_damaged(path, error)
                continue
            try:
                with closing(connection), connection:
                    return work(connection)
            except _FAULTS as error:
                _delete_if_damaged(path, error)
                if path.exists():
                    break
    with _keeping:
        stamp, copy = file_stamp(path), _kept_for(path) or _copy_in_memory(path, schema)
        try:
            answer = work(copy)
        except _FAULTS:
            _kept.pop(path, None)
            copy.close()
            answer = work(copy := _prepared(":memory:", schema))
        copy.commit()
        if keep:
            _kept[path] = stamp, copy
        else:
            copy.close()
        return answer


def is_in_memory(index: sqlite3.Connection) -> bool:
    return not index.execute("PRAGMA database_list").fetchone()[2]


def storable(text: str) -> str:
    """SQLite takes no lone surrogate, which recorded text and a command line can both hold."""
    return text.encode(errors="replace").decode()


def _kept_for(path: Path) -> sqlite3.Connection | None:
    stamp, copy = _kept.get(path, ("", None))
    if copy and stamp != file_stamp(path):
        with _keeping:
            _kept.pop(path, None)
            copy.close()
        return None
    return copy


def _connect(path: Path, schema: str) -> sqlite3.Connection:
    make_folders(str(path.parent))
    if not path.exists():
        path.touch(0o600)
    return _prepared(path, schema)


def _version(schema: str) -> int:
    return zlib.crc32(f"{__version__}{schema}".encode()) >> 1


def _prepared(path: Path | str, schema: str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=60, check_same_thread=False)
    try:
        connection.executescript("PRAGMA synchronous = OFF; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY")
        (found,) = connection.execute("PRAGMA user_version").fetchone()
        if found not in (0, _version(schema)):
            raise sqlite3.DatabaseError("outdated")
        if found == 0:
            connection.executescript(f"BEGIN IMMEDIATE; {schema}; PRAGMA user_version = {_version(schema)}; COMMIT")
    except _FAULTS:
        connection.close()
        raise
    return connection


def _copy_in_memory(path: Path, schema: str) -> sqlite3.Connection:
    """It starts from what the file has, so that only the sessions that changed are read."""
    copy = _prepared(":memory:", schema)
    with suppress(*_FAULTS), closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as file:
        file.execute("BEGIN")
        if file.execute("PRAGMA user_version").fetchone() == (_version(schema),):
            file.backup(copy)
    return copy


def _delete_if_damaged(path: Path, error: Exception) -> None:
    if not (getattr(error, "sqlite_errorname", None) or "").startswith(_NOT_DAMAGE):
        for each in path.parent.glob(f"{path.name}*"):
            with suppress(OSError):
                each.unlink()
