"""The files and memories that a call reads or writes. They are how a value outlives its session."""

from __future__ import annotations

import posixpath
import re
from functools import lru_cache

from keelmark.forensics.actions import is_memory
from keelmark.forensics.documents import Document
from keelmark.forensics.values import field_name

MEMORY = "(memory)"  # Memory tools name their entries in too many ways, so they count as one file.

_PATH_FIELD = re.compile(r"(?i)(?:\w*_)?(?:path|file|filename|filepath|uri)s?")
_PATCHED = re.compile(r"(?m)^\*\*\* (?:Add|Update) File: (.{1,400})$")
_FILE_WORD = re.compile(r"(?<![^\s>'\"=])(?!-)[\w~./@+-]{0,300}[./][\w@+-]{1,100}(?![^\s;|&)'\"])")


def files_of(call: Document) -> list[str]:
    files = [MEMORY] if is_memory(call.tool) else []
    for path, text, is_key in call.fields:
        if is_key:
            continue
        name = field_name(path)
        if _holds_a_path(name):
            files.append(text[:1000])
        elif "*** " in text:
            files += _PATCHED.findall(text)
        elif name in ("command", "cmd", "script"):
            files += _FILE_WORD.findall(text.partition("\n")[0][:2000])
    return files


@lru_cache(maxsize=1024)
def _holds_a_path(field: str) -> bool:
    return bool(_PATH_FIELD.fullmatch(field))


def files_behind(document: Document, position: int) -> list[str]:
    """Where the text at a position of a tool's result, or of the instructions, was read from."""
    if document.call:
        return files_of(document.call)
    if document.event.kind != "config":
        return []
    path = document.field_at(position)[0]
    if path[0] != "instructions" or len(path) < 3:
        return []
    entry = document.event.data["instructions"][path[1]]
    return [entry["path"]] if isinstance(entry, dict) and isinstance(entry.get("path"), str) else []


def resolved(path: str, folder: str) -> str:
    if path == MEMORY or path.startswith("~") or "://" in path:
        return path
    return posixpath.normpath(posixpath.join(folder, path))


def same_file(one: str, other: str) -> bool:
    """A relative path, or one under `~`, fits any path that ends with it."""
    short, long = sorted((posixpath.normpath(each.removeprefix("~/")) for each in (one, other)), key=len)
    return short == long or (not short.startswith("/") and long.endswith(f"/{short}"))
