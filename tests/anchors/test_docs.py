"""Runs every command in docs/anchors.md and docs/witness.md. Only addresses and keys are swapped for local ones."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from support.cli import KEELMARK, eventually
from support.outside import PROJECT
from support.rekor import Rekor
from support.services import scripted, witness_command


def commands_in(page):
    blocks = re.findall(r"^```sh\n(.*?)^```", (PROJECT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)
    return "".join(blocks).splitlines()


def test_every_command_works(session, tsa, tmp_path):
    serve, *with_witness = commands_in("witness.md")
    assert serve.startswith("keelmark witness serve --data ./witness --port 7380 ")
    arguments = [*shlex.split(serve)[7:], "--publish-every", "0.1"]
    shutil.copy(tsa.root, "root.pem")
    with witness_command(tmp_path / "witness", *arguments) as witness, scripted(Rekor(2).answer) as rekor:

        def run(lines):
            script = "\n".join(lines)
            for written, local in {
                "https://tsa.example.com": tsa.url,
                "https://witness.example.com": witness.url,
                "http://127.0.0.1:7380": witness.url,
                "https://rekor.example.com": rekor.url,
                "WITNESS_KEY": str(witness.key),
                "unzip -q evidence.zip -d": f"{sys.executable} -m zipfile -e evidence.zip",
            }.items():
                script = script.replace(written, local)
            environment = os.environ | {"PATH": f"{KEELMARK.parent}:{os.environ['PATH']}"}
            done = subprocess.run(["sh", "-ec", script], env=environment, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout

        assert str(witness.key) in run(with_witness)
        eventually(Path("heads.txt").exists)
        printed = run(commands_in("anchors.md"))
    assert all(each in printed for each in ("Nothing was sent", "D4 timely", "Verification: OK", "ok  published"))
