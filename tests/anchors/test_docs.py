"""Runs every command in docs/anchors.md and docs/witness.md. Only addresses and keys are swapped for local ones."""

import shlex
import shutil
import sys
from pathlib import Path

from support.cli import eventually
from support.manual import code_in, run_code
from support.rekor import Rekor
from support.services import scripted, witness_command


def commands_in(page):
    return code_in(f"docs/{page}", "sh").splitlines()


def test_every_command_works(session, tsa, tmp_path):
    serve, *with_witness = commands_in("witness.md")
    assert serve.startswith("keelmark witness serve --data ./witness --port 7380 ")
    arguments = [*shlex.split(serve)[7:], "--publish-every", "0.1"]
    shutil.copy(tsa.root, "root.pem")
    with witness_command(tmp_path / "witness", *arguments) as witness, scripted(Rekor(2).answer) as rekor:

        def run(lines):
            local = {
                "https://tsa.example.com": tsa.url,
                "https://witness.example.com": witness.url,
                "http://127.0.0.1:7380": witness.url,
                "https://rekor.example.com": rekor.url,
                "WITNESS_KEY": str(witness.key),
                "unzip -q evidence.zip -d": f"{sys.executable} -m zipfile -e evidence.zip",
            }
            return run_code("sh", "\n".join(lines), local)

        assert str(witness.key) in run(with_witness)
        eventually(Path("heads.txt").exists)
        printed = run(commands_in("anchors.md"))
    assert all(each in printed for each in ("Nothing was sent", "D4 timely", "Verification: OK", "ok  published"))
