"""Edits a copy of a bundle as a forger would, so that the demo can show it being caught."""

from __future__ import annotations

import zipfile
from pathlib import Path

from keelmark.verify.manifest import RECORDS_MEMBER


def edit_one_byte(bundle: Path, edited: Path, old: bytes, new: bytes) -> None:
    with zipfile.ZipFile(bundle) as original, zipfile.ZipFile(edited, "w", zipfile.ZIP_DEFLATED) as copy:
        for name in original.namelist():
            content = original.read(name)
            copy.writestr(name, content.replace(old, new, 1) if name == RECORDS_MEMBER else content)
