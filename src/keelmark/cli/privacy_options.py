"""Options of the commands that mask, excerpt or erase."""

from __future__ import annotations

from collections.abc import Callable

import click

from keelmark.cli.options import Function
from keelmark.proof.seqs import Seqs

secrets_option = click.option("--include-secrets", is_flag=True, help="Do not mask secrets.")
substring_option = click.option(
    "--substring", is_flag=True, help="With --value: also where it is part of a longer one."
)


def retention_options(function: Function) -> Function:
    """Passes `minimum`, `maximum`, `trust_clock` and `dry_run`."""
    for option in (
        click.option("--dry-run", is_flag=True, help="Only show what would expire."),
        click.option(
            "--trust-clock", is_flag=True, help="The date is right, so count the time that the machine was off."
        ),
        click.option(
            "--max", "maximum", metavar="PERIOD", help="Content older than this expires. Its commitments stay."
        ),
        click.option("--min", "minimum", metavar="PERIOD", help="Nothing younger than this can be erased."),
    ):
        function = option(function)
    return function


def hold_options(function: Function) -> Function:
    """Passes `everything`, `reason`, `release` and `hold_id`."""
    for option in (
        click.option("--id", "hold_id", default="", metavar="ID", help="With --release: which hold."),
        click.option("--release", is_flag=True, help="Lift one hold."),
        click.option("--reason", default="", metavar="TEXT", help="Recorded with the hold or its release."),
        click.option("--all", "everything", is_flag=True, help="Every session, including those still to come."),
    ):
        function = option(function)
    return function


def asks_for_change(name: str | None, everything: bool, reason: str, release: bool, hold_id: str) -> bool:
    """Of the holds. Raises if the options make no sense together."""
    if hold_id and not release:
        raise click.UsageError("--id goes with --release.")
    is_named = name is not None or everything or bool(hold_id)
    if (name is not None and everything) or (not is_named and (release or reason)):
        raise click.UsageError("Name one session, or give --all.")
    return is_named


def _parse_seqs(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> Seqs | None:
    try:
        return Seqs.parse(",".join(values)) if values else None
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def only_option(purpose: str) -> Callable[[Function], Function]:
    """Passes `only`."""
    return click.option("--only", metavar="SEQS", multiple=True, callback=_parse_seqs, help=f"{purpose} Like 3-7,12.")
