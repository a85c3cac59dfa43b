"""Things that tests need from outside the project. A test skips, with the reason, where one is absent."""

import os
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("KEELMARK_SHARED") or PROJECT.parent / "shared")
TOOLS = PROJECT / ".tools"
_SKIP_NOTHING = bool(os.environ.get("KEELMARK_TEST_ALL"))


def shared(relative):
    """Other people's samples, corpora and vectors, which are never copied into the project."""
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"needs {relative} in ../shared, or in $KEELMARK_SHARED")
    return path


def tool(relative):
    """A program that a script in scripts/tools installs."""
    path = TOOLS / relative
    if not path.exists():
        (pytest.fail if _SKIP_NOTHING else pytest.skip)(f"needs .tools/{relative}; `scripts/test --all` installs it")
    return path
