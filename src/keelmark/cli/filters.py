"""The options that narrow `list` and `search`, which read alike in both."""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

import click

from keelmark.cli.options import Function

_AGO_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 365 * 86400}
_PERIOD = r"\d{4}(-\d\d(-\d\d(T\d\d(:\d\d){0,2})?)?)?"
_FIRST, _LAST = datetime(1970, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)


def _span(text: str) -> tuple[datetime, datetime]:
    """The first and last moment that it names: all of a year, month, day, hour, minute or second."""
    if ago := re.fullmatch(r"([0-9]{1,5})([smhdwy])", text):
        now = datetime.now(UTC)
        moment = now - min(timedelta(seconds=int(ago[1]) * _AGO_SECONDS[ago[2]]), now - _FIRST)
        return moment, moment
    plain = text.replace(" ", "T").removesuffix("Z")
    if not re.fullmatch(_PERIOD, plain):
        moment = datetime.fromisoformat(text)
        moment = moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
        return moment, moment
    start = datetime.fromisoformat(plain + "0000-01-01T00:00:00Z"[len(plain) :])
    if len(plain) <= len("2027-01"):
        years, month = divmod(start.month, 12) if "-" in plain else (1, 0)
        end = start.replace(year=start.year + years, month=month + 1)
    else:
        end = start + timedelta(seconds=(86400, 3600, 60, 1)[plain.count("T") + plain.count(":")])
    return start, end - timedelta(microseconds=1)


def _parse_time(_context: click.Context, option: click.Parameter, text: str | None) -> datetime | None:
    try:
        return None if text is None else min(max(_span(text)[option.name == "until"], _FIRST), _LAST)
    except (ValueError, OverflowError):
        raise click.BadParameter("write a day or time such as 2027-01-31 or 2027-01-31T09:00, or an age: 7d") from None


since_option = click.option(
    "--since", metavar="TIME", callback=_parse_time, help="From this month, day or time (UTC), or age, like 7d."
)
until_option = click.option("--until", metavar="TIME", callback=_parse_time, help="Through this month, day or time.")


def limit_option(default: int) -> Callable[[Function], Function]:
    """Passes `limit`, which is None for no limit."""
    return click.option(
        "--limit",
        "-n",
        type=click.IntRange(0),
        default=default,
        metavar="N",
        callback=lambda _context, _option, limit: min(limit or 0, 1 << 31) or None,
        help=f"At most N; 0 for all. Default: {default or 'all'}.",
    )
