"""Print the whole body of a model request that an SDK recorded."""

from __future__ import annotations

import sys

import click

from keelmark.cli.options import json_option, secrets_option, session_argument, store_option, store_path
from keelmark.cli.terminal import say, write
from keelmark.formats.sdk.deltas import Requests
from keelmark.session import locate


@click.command("request")
@session_argument("target", "SESSION|BUNDLE")
@click.argument("seq", type=int, required=False)
@secrets_option
@json_option
@store_option
def command(target: str, seq: int | None, include_secrets: bool, as_json: bool) -> None:
    """Rebuild the request in record SEQ, or the last one, with all the history that it repeated.

    Into a file or a pipe it goes byte for byte as it was sent, except that secrets are masked.
    A body is JSON already, so --json changes nothing.

    \b
    Examples:
      keelmark show last --kind llm.request
      keelmark request last 12 > request.json
    """
    requests = Requests(locate(target, store_path()).open().records(include_secrets=include_secrets))
    body = requests.rebuild(requests.last() if seq is None else seq)
    if sys.stdout.isatty():
        say(body.decode(errors="replace"))
    else:
        write(body)
