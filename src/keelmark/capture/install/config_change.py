"""A change to someone else's configuration file: shown first, backed up, and written atomically."""

from __future__ import annotations

import stat
import time
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from keelmark.proof.errors import KeelmarkError
from keelmark.store.layout import make_folders, write_file


def read_config(path: Path) -> bytes:
    """A file that does not exist yet is empty."""
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""


@dataclass(frozen=True)
class ConfigChange:
    """False if there is nothing to change."""

    path: Path
    before: bytes
    after: bytes

    def __bool__(self) -> bool:
        return self.before != self.after

    def diff(self) -> list[str]:
        """With secrets masked, since a changed line can be the whole of a file that holds API keys."""
        from difflib import unified_diff

        from keelmark.store.masking.masker import Masker

        before, after = (
            [line.decode("utf-8-sig", "replace") for line in data.splitlines()] for data in (self.before, self.after)
        )
        return list(map(Masker().text, unified_diff(before, after, str(self.path), str(self.path), n=0, lineterm="")))

    def apply(self) -> Path | None:
        """Keeps the file's permissions, and writes through a symbolic link. Returns the backup, if any."""
        if read_config(self.path) != self.before:
            raise KeelmarkError(f"{self.path} changed in the meantime, so it was left alone; run the command again")
        target, backup, mode = self.path.resolve(), None, 0o600
        make_folders(str(target.parent))
        if target.exists():
            mode = stat.S_IMODE(target.stat().st_mode)
            stem = f"{self.path}.keelmark-backup-{time.strftime('%Y%m%d-%H%M%S')}"
            backup = next(path for n in count() if not (path := Path(f"{stem}-{n}" if n else stem)).exists())
            write_file(str(backup), self.before)
        write_file(str(target), self.after, mode=mode)
        return backup
