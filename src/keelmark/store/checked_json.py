"""The store's small notes: JSON after its CRC-32 in hex. Damage that left valid JSON would otherwise be acted on."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any
from zlib import crc32

from keelmark.store.layout import write_file


def write_checked(path: str | Path, value: Any, *, durable: bool = True) -> None:
    data = json.dumps(value).encode()
    write_file(str(path), b"%08x %b" % (crc32(data), data), durable=durable)


def read_checked(path: str | Path) -> Any:
    """Raises ValueError if the file is damaged."""
    with open(path, "rb", buffering=0) as file:
        checksum, _, data = file.read().partition(b" ")
    if checksum != b"%08x" % crc32(data):
        raise ValueError("it does not match its checksum")
    return json.loads(data)
