"""Write the one-file verifier."""

from __future__ import annotations

from hashlib import sha256
from pathlib import Path

import click

from keelmark.cli.options import json_option, store_option
from keelmark.cli.replacing import clear_output, replace_option
from keelmark.cli.terminal import print_json, say, write
from keelmark.export.replacing import write_output
from keelmark.export.verifier import generate_verifier


@click.command("verifier")
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="Default: standard output.")
@replace_option
@json_option
@store_option
def command(output: Path | None, yes: bool, as_json: bool) -> None:
    """Write the verifier that goes into every bundle. It has its own version, which changes with its bytes.

    \b
    Example:
      keelmark verifier -o verify.py
    """
    output = None if output in (Path("-"), Path("/dev/stdout")) else output
    source = generate_verifier()
    digest = sha256(source).hexdigest()
    if output:
        clear_output(output, yes)
        with write_output(output, mode=0o644) as file:
            file.write(source)
    if as_json:
        print_json({"path": output and str(output), "sha256": digest})
    elif output:
        say(f"{digest}  {output}")
    else:
        write(source)
