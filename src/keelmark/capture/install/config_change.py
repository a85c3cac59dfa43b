"""A change to someone else's configuration file: shown first, backed up, and written atomically."""

from __future__ import annotations

import os
import re
import stat
import tempfile
from dataclasses import dataclass
from difflib import unified_diff
from pathlib import Path

from keelmark.capture.install.backups import back_up, hide_from_git
from keelmark.files import read_small
from keelmark.masking.masker import Masker
from keelmark.proof.errors import KeelmarkError
from keelmark.store.layout import make_folders, sync_folder, write_file

MAX_CONFIG_BYTES = 256 << 20


def read_config(path: Path) -> bytes:
    """A file that does not exist yet is empty."""
    try:
        return read_small(path, MAX_CONFIG_BYTES)
    except FileNotFoundError:
        return b""


@dataclass(frozen=True)
class ConfigChange:
    """A change is false if there is nothing to change."""

    path: Path
    before: bytes
    after: bytes

    def __bool__(self) -> bool:
        return self.before != self.after

    def diff(self) -> list[str]:
        """The files are masked whole, since what names a secret may be on a line that did not change."""
        masker, texts = Masker(), [data.decode("utf-8-sig", "replace") for data in (self.before, self.after)]
        for text in texts:
            masker.learn(text.encode())
        before, after = (re.split(r"\r\n?|\n", masker.text(text).rstrip("\r\n")) if text else [] for text in texts)
        return list(unified_diff(before, after, str(self.path), str(self.path), n=0, lineterm=""))

    def apply(self) -> Path | None:
        """Keeps the file's permissions, and writes through a symbolic link. Returns the backup, if any."""
        if read_config(self.path) != self.before:
            raise KeelmarkError(f"{self.path} changed in the meantime, so it was left alone; run the command again")
        target, backup, mode = self.path.resolve(), None, 0o600
        make_folders(str(target.parent))
        if target.exists():
            mode = stat.S_IMODE(target.stat().st_mode)
            backup = back_up(self.path, self.before)
        # The new file must be on the same disk, and may be left there if this process is killed.
        with tempfile.TemporaryDirectory(prefix=".keelmark-", dir=target.parent) as staging:
            hide_from_git(Path(staging))
            write_file(f"{staging}/new", self.after, mode=mode)
            os.replace(f"{staging}/new", target)
        sync_folder(str(target.parent))
        return backup
