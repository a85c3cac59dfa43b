"""Set how long content must be kept, and when it expires."""

from __future__ import annotations

from dataclasses import replace

import click

from keelmark.cli.erasure_report import print_outcomes, print_problems
from keelmark.cli.options import json_option, open_store, store_option, yes_option
from keelmark.cli.terminal import confirm, print_json, say
from keelmark.store.erasure.erase import BEYOND_REACH
from keelmark.store.erasure.expiry import due_to_expire, enforce
from keelmark.store.erasure.policy import Policy, check_periods, format_period, parse_period, set_retention


@click.command("retain")
@click.option("--min", "minimum", metavar="PERIOD", help="Nothing younger than this can be erased.")
@click.option("--max", "maximum", metavar="PERIOD", help="Content older than this expires. Its commitments stay.")
@yes_option
@json_option
@store_option
def command(minimum: str | None, maximum: str | None, yes: bool, as_json: bool) -> int:
    """Show or change the retention periods, and expire what is due. By default everything is kept.

    A period is like 12h, 90d, 6w or 7y, or `none`. It counts from when a record entered the store.
    Each change is signed into the store's log. `keelmark show keelmark-policy` gives the history.

    \b
    Example:
      keelmark retain --min 180d --max 2y
    """
    store = open_store()
    old = Policy.load(store)
    new = replace(
        old,
        minimum=old.minimum if minimum is None else parse_period(minimum),
        maximum=old.maximum if maximum is None else parse_period(maximum),
    )
    if new != old:
        check_periods(new.minimum, new.maximum)
        if (new.minimum or 0) < (old.minimum or 0):
            confirm(f"Shorten the minimum period from {format_period(old.minimum)}? The change is recorded.", yes)
        if due := due_to_expire(store, new)[0]:
            print_outcomes("This will expire at once, for good:", due, err=as_json)
            confirm("Go ahead?", yes)
        set_retention(store, new.minimum, new.maximum)
    expired = enforce(store)
    if as_json:
        print_json({"minimum": new.minimum, "maximum": new.maximum, "expired": [each._asdict() for each in expired]})
    else:
        say(f"Minimum: {format_period(new.minimum)}" + ("" if new.minimum else "; anything may be erased."))
        say(f"Maximum: {format_period(new.maximum)}" + ("" if new.maximum else "; everything is kept."))
        print_outcomes("Expired:", expired)
        if expired:
            say(BEYOND_REACH)
    return print_problems(expired)
