"""Write the one-file verifier."""

from __future__ import annotations

import sys
from hashlib import sha256
from pathlib import Path

import click

from keelmark.cli.options import json_option, store_option
from keelmark.cli.terminal import print_json, say
from keelmark.export.verifier import generate_verifier


@click.command("verifier")
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="Default: standard output.")
@json_option
@store_option
def command(output: Path | None, as_json: bool) -> None:
    """Write the verifier that goes into every bundle. One version of keelmark always writes the same bytes.

    \b
    Example:
      keelmark verifier -o verify.py
    """
    output = None if output == Path("-") else output
    source = generate_verifier()
    digest = sha256(source).hexdigest()
    if output:
        output.write_bytes(source)
    if as_json:
        print_json({"path": output and str(output), "sha256": digest})
    elif output:
        say(f"{digest}  {output}")
    else:
        sys.stdout.buffer.write(source)
