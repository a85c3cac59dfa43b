"""Reads a bundle from the folder that it was unzipped to."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress

from keelmark.proof.errors import TamperedError, UnreadableError
from keelmark.verify.packing import BUNDLE_MARKS, CHUNK_BYTES, Packing, is_litter_name
from keelmark.verify.zip_headers import MAX_MEMBERS


def is_unpacked_bundle(path: str) -> bool:
    """It is a bundle's folder, or holds nothing but that. Any other folder is not searched."""
    with suppress(OSError):
        while not any(os.path.lexists(os.path.join(path, mark)) for mark in BUNDLE_MARKS):
            names = [name for name in os.listdir(path) if not is_litter_name(name)]
            if len(names) != 1 or os.path.islink(path := os.path.join(path, names[0])):
                return False
        return bool(path)
    return False


class UnzippedBundle(Packing):
    def __init__(self, path: str) -> None:
        if not is_unpacked_bundle(path):
            os.listdir(path)  # It may only be that we have no permission.
            raise UnreadableError(f"it is a folder, but not a keelmark bundle; name the one that has {BUNDLE_MARKS[0]}")
        self._path = path
        self._sizes: dict[str, int] = {}
        folders = [""]
        for folder in folders:  # It grows as it is read.
            with os.scandir(os.path.join(path, folder)) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(f"{folder}{entry.name}/")
                    elif entry.is_file(follow_symlinks=False):
                        self._sizes[folder + entry.name] = entry.stat().st_size
                    else:  # A link can show each reader something else, and a pipe may never end.
                        raise TamperedError(f"{(folder + entry.name)[:100]} is a link or a device, not a plain file")
                    if len(self._sizes) + len(folders) > MAX_MEMBERS:
                        raise UnreadableError(f"it has more than the limit of {MAX_MEMBERS:,} members")
        super().__init__(sorted([*self._sizes, *folders[1:]]))

    def _size(self, name: str) -> int:
        return self._sizes[self._paths[name]]

    def _chunks(self, name: str) -> Iterator[bytes]:
        left = self._size(name)
        with open(os.path.join(self._path, self._paths[name]), "rb") as file:
            while chunk := file.read(min(left, CHUNK_BYTES)):
                left -= len(chunk)
                yield chunk
            if left or file.read(1):
                raise UnreadableError(f"{name} changed while it was being read; try again")

    def check_packing(self) -> bool:
        return False
