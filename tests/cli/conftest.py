import shlex
import sys
from typing import NamedTuple

import pytest

from keelmark.cli.main import main


class Ran(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def run(monkeypatch, capfd):
    """Runs a command line in this process, which is many times quicker than starting one."""

    def run(line):
        monkeypatch.setattr(sys, "argv", ["keelmark", *shlex.split(line)])
        with pytest.raises(SystemExit) as stop:
            main()
        ran = Ran(stop.value.code, *capfd.readouterr())
        assert "internal error" not in ran.err, line
        return ran

    return run
