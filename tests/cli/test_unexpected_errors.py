"""Status 1 means "tampered", so a fault of keelmark's own must never give it, nor quote what it was reading."""

import subprocess
import sys

import pytest

PROGRAM = """
import {module} as module
def fail(*_, **__):
    raise {error}("hunter" + "2")
module.{function} = fail
from keelmark.__main__ import main
main()
"""


@pytest.mark.parametrize("debug", ["", "1"])
@pytest.mark.parametrize("error", ["KeyError", "EOFError", "MemoryError", "BaseException"])
@pytest.mark.parametrize(
    ("module", "function"), [("keelmark.export.verifier", "generate_verifier"), ("keelmark.cli.main", "main")]
)
def test_an_unexpected_error_exits_with_2_and_is_not_quoted(monkeypatch, module, function, error, debug):
    monkeypatch.setenv("KEELMARK_DEBUG", debug)
    program = PROGRAM.format(module=module, function=function, error=error)
    done = subprocess.run([sys.executable, "-c", program, "verifier"], capture_output=True, text=True)
    assert done.returncode == 2 and "hunter2" not in done.stderr
    assert ("not enough memory" if error == "MemoryError" else f"internal error: {error}") in done.stderr
