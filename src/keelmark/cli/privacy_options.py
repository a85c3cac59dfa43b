"""Options of the commands that mask, excerpt or erase."""

from __future__ import annotations

from collections.abc import Callable

import click

from keelmark.cli.options import Function
from keelmark.proof.seqs import Seqs

secrets_option = click.option("--include-secrets", is_flag=True, help="Do not mask secrets.")


def _parse_seqs(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> Seqs | None:
    try:
        return Seqs.parse(",".join(values)) if values else None
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def only_option(purpose: str) -> Callable[[Function], Function]:
    """Passes `only`."""
    return click.option("--only", metavar="SEQS", multiple=True, callback=_parse_seqs, help=f"{purpose} Like 3-7,12.")
