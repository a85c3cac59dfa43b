"""Words what an erasure or an expiry would do, or did."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from keelmark.cli.terminal import say
from keelmark.events.event import Json
from keelmark.proof.seqs import Seqs
from keelmark.store.erasure.outcome import ErasureOutcome
from keelmark.store.erasure.policy import about
from keelmark.verify.wording import count_of

SESSIONS_SHOWN = 20  # Once it is done. A preview has them all.
LINES_SHOWN = 25  # Of one kind, for one session.


def _heading(outcome: ErasureOutcome) -> str:
    parts = [f"the content of {count_of(outcome.records, 'record')}"] if outcome.records else []
    parts += [f"matching text in {count_of(outcome.masked, 'record')}"] if outcome.masked else []
    parts += [count_of(len(outcome.strays), "stray")] if outcome.strays else []
    return ", and ".join(parts) or "nothing was left"


def _some(lines: list[str], noun: str) -> Iterator[str]:
    yield from lines[:LINES_SHOWN]
    if lines[LINES_SHOWN:]:
        yield f"and {len(lines) - LINES_SHOWN:,} more {noun}; --dry-run --json lists them all"


def _details(outcome: ErasureOutcome) -> Iterator[str]:
    details = outcome.details
    if reason := details.get("not_shown"):
        yield f"What goes, and any incident in it, cannot be shown: {reason}."
    if outcome.request.inherited:
        yield f"It has this from the same conversation as {outcome.request.inherited.source}."
    yield from _some([f"#{each['seq']} {each['kind']}  {each['text']}" for each in details.get("events", ())], "events")
    matches = [
        f"#{next(iter(Seqs.parse(each['seqs'])))} {each['before']}[{each['text']}]{each['after']}"
        for each in details.get("matches", ())
    ]
    yield from _some(matches, "matches")
    yield from (f"stray: {path}" for path in outcome.strays)
    if quoting := details.get("quoted_by"):
        yield f"Events {Seqs.of(quoting)} have some of the same text, and stay. Add them to --only, or use --value."
    if keepers := details.get("forked_from"):
        yield f"What it inherited stays in {', '.join(keepers)}."
    for each in details.get("incidents", ()):
        yield f"It takes evidence of a {each['severity'].upper()} incident: {each['title']}"


def print_preview(title: str, outcomes: Sequence[ErasureOutcome], *, err: bool = False) -> None:
    sound = [outcome for outcome in outcomes if not outcome.problem]
    if sound:
        say(title, err=err)
    for outcome in sound:
        session_id, name = outcome.details.get("id", outcome.session), outcome.details.get("name")
        known_as = ("" if session_id == outcome.session else f" ({session_id})") + (f' "{name}"' if name else "")
        say(f"  {outcome.session}{known_as}: {_heading(outcome)}", err=err)
        for line in _details(outcome):
            say(f"    {line}", err=err)
    if count := sum(len(outcome.details.get("incidents", ())) for outcome in sound):
        taken = count_of(count, "incident")
        say(f"{taken} may no longer be found afterwards. A session's risk is then shown as unknown.", "yellow", err=err)


def print_longer_values(longer: list[Json], *, err: bool = False) -> None:
    if longer:
        say("Longer values that contain it are left as they are; --substring takes it out of those too:", err=err)
    for line in _some([f"{each['text']}  (in {count_of(each['sessions'], 'session')})" for each in longer], "values"):
        say(f"  {line}", err=err)


def print_outcomes(title: str, outcomes: Sequence[ErasureOutcome], *, err: bool = False) -> None:
    sound = [outcome for outcome in outcomes if not outcome.problem]
    if sound:
        say(title, err=err)
    for outcome in sound[:SESSIONS_SHOWN]:
        say(f"  {outcome.session}: {_heading(outcome)}", err=err)
    if len(sound) > SESSIONS_SHOWN:
        say(f"  and {count_of(len(sound) - SESSIONS_SHOWN, 'more session')}", err=err)


def print_doubt(seconds: float, command: str = "keelmark retain") -> None:
    if seconds:
        say(
            f"By this machine's clock more would expire, but it jumped by {about(seconds)} that nothing vouches for. "
            f"If the date is right, and the machine was only off, run `{command} --trust-clock`.",
            "yellow",
            err=True,
        )


def print_problems(outcomes: Sequence[ErasureOutcome]) -> int:
    """Returns the exit status."""
    problems = [outcome for outcome in outcomes if outcome.problem]
    for outcome in problems:
        place = "" if outcome.session in outcome.problem else f"the session {outcome.session}: "
        say(f"Not erased: {place}{outcome.problem}.", "red", err=True)
        if outcome.request.inherited and (seqs := outcome.details.get("seqs")):
            say(f"  It keeps a copy from {outcome.request.inherited.source}, in its records {seqs}.", "red", err=True)
    return 1 if problems else 0
