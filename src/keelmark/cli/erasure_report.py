"""Words what an erasure or an expiry would do, or did."""

from __future__ import annotations

from keelmark.cli.terminal import say
from keelmark.store.erasure.erase import Outcome
from keelmark.verify.wording import count_of

SESSIONS_SHOWN = 20


def print_outcomes(title: str, outcomes: list[Outcome], *, err: bool = False) -> None:
    sound = [outcome for outcome in outcomes if not outcome.problem]
    if sound:
        say(title, err=err)
    for outcome in sound[:SESSIONS_SHOWN]:
        parts = [f"the content of {count_of(outcome.records, 'record')}"] if outcome.records else []
        parts += [f"matching text in {count_of(outcome.masked, 'record')}"] if outcome.masked else []
        say(f"  {outcome.session}: {', and '.join(parts) or 'nothing was left'}", err=err)
    if len(sound) > SESSIONS_SHOWN:
        say(f"  and {count_of(len(sound) - SESSIONS_SHOWN, 'more session')}", err=err)


def print_problems(outcomes: list[Outcome]) -> int:
    """Returns the exit status."""
    problems = [outcome for outcome in outcomes if outcome.problem]
    for outcome in problems:
        place = "" if outcome.session in outcome.problem else f"the session {outcome.session}: "
        say(f"Not erased: {place}{outcome.problem}.", "red", err=True)
    return 1 if problems else 0
