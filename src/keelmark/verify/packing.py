"""What a bundle's zip file and its unzipped folder share: which paths are members, and reading those within limits."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Generator, Iterator
from hashlib import sha256

from keelmark.proof.errors import TamperedError, UnreadableError
from keelmark.verify.manifest import MANIFEST_MEMBER, RECORDS_MEMBER

MAX_SMALL_MEMBER_BYTES = 32 << 20
MAX_SMALL_MEMBERS_BYTES = 128 << 20  # All but the streamed ones, together.
MAX_TOP_CHARS = 1000
CHUNK_BYTES = 256 << 10
BUNDLE_MARKS = (MANIFEST_MEMBER, RECORDS_MEMBER)  # What has neither is no bundle.

# Litter: what file managers, jar and Python put beside the files that they handle.
_LITTER_FILE = re.compile(r"\.DS_Store|\.directory|(?i:thumbs\.db|ehthumbs\.db|desktop\.ini)")
_LITTER_IN_FOLDER = re.compile(r"META-INF/(MANIFEST\.MF)?|__pycache__/(verify\.\w+-?\d+(\.opt-\d)?\.pyc)?")
_LITTER_ABOUT = re.compile(r"\._(.+)|(.+)[:\uf03a]Zone\.Identifier")  # It holds the attributes of the named file.
_MAC_FOLDER = re.compile(r"(?<![^/])__MACOSX/")  # Finder's zip mirrors the other folders in it.


def is_litter_name(name: str) -> bool:
    """Whether a file or folder of this name may be litter, depending on what is beside it."""
    return bool(_LITTER_FILE.fullmatch(name) or _LITTER_ABOUT.fullmatch(name)) or name in ("__MACOSX", "META-INF")


class Packing(ABC):
    """`paths` have slashes, and a folder's ends in one. `names` are all that claim to be members, with repeats."""

    def __init__(self, paths: list[str]) -> None:
        marks = [path for path in paths if path.rpartition("/")[2] in BUNDLE_MARKS]
        if not marks:
            raise UnreadableError("it is not a keelmark bundle; if it holds one, take that out and name it")
        mark = min(marks, key=lambda path: (not path.endswith(MANIFEST_MEMBER), path.count("/")))
        top = mark[: mark.rfind("/") + 1]
        if {"", ".."} & set(top.split("/")[:-1]):
            raise UnreadableError("its paths start with / or hold ..; verify the folder, or zip that from inside it")
        if len(top) > MAX_TOP_CHARS:
            raise UnreadableError(
                f"the path of its top folder is longer than the limit of {MAX_TOP_CHARS:,} characters"
            )
        self.ignored, folders = _litter_and_folders(paths, top)
        self._unread = {path for path, count in Counter(paths).items() if count == 1} & {*self.ignored, *folders}
        named = [(path[len(top) :] if path.startswith(top) else f"../{path}", path) for path in paths]
        self.names = [name or path for name, path in named if path not in self._unread]
        self._paths = dict(named)
        self._allowance = MAX_SMALL_MEMBERS_BYTES

    @abstractmethod
    def _size(self, name: str) -> int: ...

    @abstractmethod
    def _chunks(self, name: str) -> Iterator[bytes]:
        """None is empty."""

    @abstractmethod
    def check_packing(self) -> bool:
        """Check that no other tool could find other content here. True only of the zip file as it was sealed."""

    def read(self, name: str) -> bytes:
        size = self._size(name)
        self._allowance -= size
        if size > MAX_SMALL_MEMBER_BYTES or self._allowance < 0:
            raise UnreadableError(f"{name} is larger than a bundle's limits allow")
        return b"".join(self._chunks(name))

    def stream(self, name: str, digest: str) -> Generator[bytes, None, None]:
        """Yield a large member, and check its hash at the end."""
        found = sha256()
        for chunk in self._chunks(name):
            found.update(chunk)
            yield chunk
        if found.hexdigest() != digest:
            raise TamperedError(f"{name} is not the one in the signed manifest")


def _litter_and_folders(paths: list[str], top: str) -> tuple[list[str], set[str]]:
    """The files that are litter, and the entries for folders that the bundle or its litter lies in."""
    inside = (path[len(top) :].split("/") for path in paths if path.startswith(top) and not _is_tool_litter(path))
    files = [parts for parts in inside if parts[-1] and len(parts) <= 3 and not any(map(is_litter_name, parts))]
    folders = {""} | {top[: slash.end()] for slash in re.finditer("/", top)}
    folders |= {top + "/".join(parts[:depth]) + "/" for parts in files for depth in range(1, len(parts))}
    known = {*top.split("/"), *(part for parts in files for part in parts), ".", "__pycache__"}

    def is_harmless(path: str) -> bool:
        folder, slash, name = (plain := _MAC_FOLDER.sub("", path)).rpartition("/")
        if _is_tool_litter(plain):
            return plain == path and folder[: folder.rfind("/") + 1] in ("", top)
        about = _LITTER_ABOUT.fullmatch(name)
        subject = (about[1] or about[2]) if about else name
        is_litter = not name or _LITTER_FILE.fullmatch(subject) or (about and subject in known)
        return bool(is_litter) and folder + slash in folders

    harmless = list(filter(is_harmless, paths))
    litter = [path for path in harmless if path[-1:] not in ("/", "")]
    return litter, set(harmless) - set(litter)


def _is_tool_litter(path: str) -> bool:
    return bool(_LITTER_IN_FOLDER.fullmatch("/".join(path.split("/")[-2:])))
