"""Seal a session into a bundle that anyone can verify."""

from __future__ import annotations

import re
import shlex
from pathlib import Path

import click

from keelmark.cli.options import json_option, open_store, store_option
from keelmark.cli.terminal import print_json, say
from keelmark.export.bundle import seal
from keelmark.store.lookup import find_session
from keelmark.verify.verdict import count_of


@click.command("seal")
@click.argument("name", metavar="SESSION")
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="Default: ID.keelmark.zip.")
@json_option
@store_option
def command(name: str, output: Path | None, as_json: bool) -> None:
    """Write a session to one zip file, with its proofs and a verifier that needs only Python.

    \b
    Example:
      keelmark seal last -o evidence.zip
    """
    session = find_session(open_store(), name)
    path = output or Path(re.sub(r"^\W|[^\w.-]", "_", session.id[:100], flags=re.ASCII) + ".keelmark.zip")
    manifest = seal(session, path)
    if as_json:
        print_json(
            {"bundle": str(path), "session": session.id, "records": manifest.records, "signer": str(manifest.signer)}
        )
        return
    say(f"Sealed {count_of(manifest.records, 'record')} of session {session.id} into {path}.")
    say("Send your key by another channel. With it, and verify.py from inside the zip, anyone can run:")
    say(f"  python3 -I -S verify.py {shlex.quote(path.name)} --key {manifest.signer}")
