"""Write-once storage, and its form in local files. An object is always read by its version."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple, Protocol

from keelmark.proof.errors import KeelmarkError, TamperedError, explain
from keelmark.store.layout import make_folders, sync_folder, write_at


class StorageError(KeelmarkError):
    """The database or the storage did not answer. Whatever was asked may be asked again."""


class MissingObjectError(TamperedError):
    def __init__(self, name: str) -> None:
        super().__init__(f"the object {name} is missing from the archive's storage, or cut short")


class Version(NamedTuple):
    name: str
    id: str
    is_delete_marker: bool = False


class Protection(NamedTuple):
    until: str = ""  # While a retention period runs: when it ends.
    is_held: bool = False


class Objects(Protocol):
    def check(self) -> None:
        """Raises unless the storage answers, and is fit to be an archive's."""

    def create(self, name: str, data: bytes, *, keep: int, hold: bool) -> str | None:
        """Store durably, locked for at least `keep` seconds. Returns the version, or None if the name is taken."""

    def revise(self, name: str, data: bytes, *, hold: bool) -> str:
        """Add a version. Only an erasure does."""

    def read(self, name: str, version: str, start: int = 0, length: int | None = None) -> bytes: ...

    def versions(self, name: str) -> list[str]:
        """Oldest first."""

    def everything(self) -> Iterator[Version]:
        """In order of name."""

    def protection(self, name: str, version: str) -> Protection: ...

    def set_hold(self, name: str, version: str, hold: bool) -> None: ...

    def destroy(self, name: str, version: str) -> None: ...


def object_name(machine: str, number: int) -> str:
    return f"{machine}/{number:012}.push"


def parse_object_name(name: str) -> tuple[str, int] | None:
    found = re.fullmatch(r"([0-9a-f]{32})/([0-9]{12})\.push", name)
    return (found[1], int(found[2])) if found else None


@contextmanager
def _disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"the archive's storage failed: {explain(error)}") from None


class Files:
    """Version 0 is the file NAME, and version N is NAME.N. One that is destroyed stays as an empty file.

    The archive never writes over a file, but nothing here stops whoever owns the disk from doing so.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        make_folders(str(folder))

    def _path(self, name: str, version: str) -> Path:
        return self._folder / (name if version == "0" else f"{name}.{version}")

    def check(self) -> None:
        if not os.access(self._folder, os.W_OK):
            raise StorageError(f"the archive cannot write to {self._folder}")

    def create(self, name: str, data: bytes, *, keep: int = 0, hold: bool = False) -> str | None:
        with _disk(), suppress(FileExistsError), self._draft(self._folder / name, data) as draft:
            os.link(draft, self._folder / name)  # Fails if the name is taken.
            return "0"
        return None

    @contextmanager
    def _draft(self, path: Path, data: bytes) -> Iterator[Path]:
        make_folders(str(path.parent))
        draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
        file = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o400)
        try:
            write_at(file, data, 0)
            os.fsync(file)
            yield draft
        finally:
            os.close(file)
            draft.unlink(missing_ok=True)
            sync_folder(str(path.parent))

    def revise(self, name: str, data: bytes, *, hold: bool) -> str:
        return next(str(number) for number in count(1) if self.create(f"{name}.{number}", data))

    def read(self, name: str, version: str, start: int = 0, length: int | None = None) -> bytes:
        with _disk(), suppress(FileNotFoundError), open(self._path(name, version), "rb") as file:
            file.seek(start)
            if (data := file.read(length)) and length in (None, len(data)):
                return data
        raise MissingObjectError(name)

    def versions(self, name: str) -> list[str]:
        found = []
        with _disk(), suppress(FileNotFoundError):
            for version in map(str, count()):
                if self._path(name, version).stat().st_size:
                    found.append(version)
        return found

    def everything(self) -> Iterator[Version]:
        with _disk():
            for parent in sorted(self._folder.iterdir()):
                for path in sorted(parent.iterdir()) if parent.is_dir() else [parent]:
                    if not path.name.startswith(".") and path.stat().st_size:
                        name = str(path.relative_to(self._folder))
                        revised = re.fullmatch(r"(.*\.push)\.([1-9][0-9]*)", name)
                        yield Version(revised[1], revised[2]) if revised else Version(name, "0")

    def protection(self, name: str, version: str) -> Protection:
        return Protection()

    def set_hold(self, name: str, version: str, hold: bool) -> None:
        """A file has no lock. The catalogue's holds are all that there is."""

    def destroy(self, name: str, version: str) -> None:
        path = self._path(name, version)
        with _disk():
            for abandoned in path.parent.glob(f".{Path(name).name}.*.tmp"):  # By a server that was killed.
                abandoned.unlink(missing_ok=True)
            with self._draft(path, b"") as draft:
                draft.replace(path)
