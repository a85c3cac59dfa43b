"""The verifier in a bundle runs on a bare Python 3.9, and says exactly what `keelmark verify` says."""

import subprocess
import sys
from hashlib import sha256
from pathlib import Path

import pytest

from keelmark.export.forgery import edit_one_byte
from keelmark.store.signer import Signer
from support.bundles import members_of, sealed_example
from support.cli import keelmark
from support.outside import tool


@pytest.mark.parametrize("version", ["3.9", "ours"])
def test_its_output_and_exit_status_are_the_commands(version, store, home, tmp_path):
    python = tool("python3.9/env/bin/python") if version == "3.9" else sys.executable
    bundle, key = sealed_example(store, tmp_path), keelmark("keys", "show").stdout.strip()
    (home / ".config/keelmark/trust.policy").rename("policy")
    Path("verify.py").write_bytes(dict(members_of(bundle))["verify.py"])
    edit_one_byte(bundle, Path("edited.zip"), b"1 failed", b"0 failed")
    for status, opening, *arguments in [
        (0, "VERIFIED", bundle, "--key", key),
        (0, "{", bundle, "--trust", "policy", "--json"),
        (3, "UNVOUCHED", bundle),
        (1, "REJECTED", bundle, "--key", str(Signer().key)),
        (1, "REJECTED: the grade is D2", bundle, "--key", key, "--min-grade", "D3"),
        (1, "TAMPERED: record 3", "edited.zip", "--key", key),
        (2, "UNREADABLE", "policy"),
    ]:
        done = subprocess.run([python, "-I", "-S", "verify.py", *arguments], env={}, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (status, "") and done.stdout.startswith(opening)
        assert done.stdout == keelmark("verify", *arguments, status=status).stdout


def test_it_is_reproducible_and_knows_its_own_hash(store, tmp_path):
    keelmark("verifier", "-o", "verify.py")
    written = Path("verify.py").read_bytes()
    assert written == dict(members_of(sealed_example(store, tmp_path)))["verify.py"]
    printed = subprocess.check_output([sys.executable, "-I", "-S", "verify.py", "--sha256"], text=True)
    assert printed == sha256(written).hexdigest() + "\n"
