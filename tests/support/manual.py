"""Reads and runs the examples in the README and the docs."""

import os
import re
import subprocess

from support.cli import KEELMARK
from support.outside import PROJECT


def blocks(page, language=r"\w+"):
    """The fenced blocks of a page, in order, each as its language and its code."""
    return re.findall(rf"^```({language})\n(.*?)^```", (PROJECT / page).read_text(), re.DOTALL | re.MULTILINE)


def code_in(page, language):
    return "".join(code for _, code in blocks(page, language))


def run_code(language, code, swaps=None, stdin=""):
    """Runs `sh` or `python` as a reader would, with placeholders swapped, and returns what it printed."""
    for written, real in (swaps or {}).items():
        code = code.replace(written, str(real))
    command = {"sh": ["sh", "-ec"], "python": ["python3", "-c"]}[language]
    environment = os.environ | {"PATH": f"{KEELMARK.parent}:{os.environ['PATH']}"}
    done = subprocess.run([*command, code], input=stdin, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, f"{code}\n{done.stdout}{done.stderr}"
    return done.stdout
