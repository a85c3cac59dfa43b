"""How `erase` and `retain` preview, ask and report, for a store and for a team archive alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from keelmark.catalogue.investigation import StoreHistory
from keelmark.cli.erasure_report import print_doubt, print_longer_values, print_outcomes, print_preview, print_problems
from keelmark.cli.terminal import confirm, print_json, say
from keelmark.events.event import Json
from keelmark.forensics.erasure_preview import describe, longer_values, without_values
from keelmark.session import InStore
from keelmark.store.erasure.outcome import ErasureOutcome
from keelmark.store.erasure.plan import Plan
from keelmark.store.erasure.policy import RetentionPolicy, check_periods, format_period, parse_period
from keelmark.store.store import Session, Store, now


def describe_stored(store: Store) -> Callable[[Session, Plan], Json]:
    """A preview does not wait for the catalogue. It follows a value into other sessions as far as that knows them."""
    history = StoreHistory(store, None, refresh=False)
    return lambda session, plan: describe(plan, InStore(session), history.analyse)


def confirm_and_erase(
    previewed: list[ErasureOutcome],
    carry_out: Callable[[list[ErasureOutcome]], list[ErasureOutcome]],
    *,
    hidden: Sequence[str],
    beyond_reach: str,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> int:
    """`hidden` are values that must not be shown. Returns the exit status."""
    previewed = without_values(previewed, hidden) if hidden else previewed
    longer, outcomes = longer_values(previewed), [each for each in previewed if not each.is_empty]
    print_preview("This would erase:" if dry_run else "This will erase, for good:", outcomes, err=as_json)
    if not outcomes:
        say("There is nothing to erase. A value's case and spacing must match.", err=as_json)
    print_longer_values(longer, err=as_json)
    if not dry_run and not all(each.problem for each in outcomes):
        confirm("Erase?", yes)
        outcomes = carry_out(outcomes)
        print_outcomes("Erased, and recorded the erasure:", outcomes, err=as_json)
    if not outcomes or not all(each.problem for each in outcomes):
        say(beyond_reach, err=as_json)
    if as_json:
        sessions = [each.to_json() for each in outcomes]
        print_json({"dry_run": dry_run, "sessions": sessions, "longer_values": longer, "notice": beyond_reach})
    return print_problems(outcomes)


class Retention(Protocol):
    """Of a store or an archive."""

    def policy(self) -> RetentionPolicy: ...

    def preview(self, policy: RetentionPolicy, *, trusting: bool) -> list[ErasureOutcome]:
        """What would expire at once under it."""

    def change(self, policy: RetentionPolicy) -> None: ...

    def trust_clock(self) -> None: ...

    def expire(self) -> list[ErasureOutcome]: ...

    def doubt(self, maximum: int) -> float: ...


def retain(
    retention: Retention,
    periods: tuple[str | None, str | None],
    *,
    command: str,
    beyond_reach: str,
    trust_clock: bool,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> int:
    """A period that is None stays as it is. Returns the exit status."""
    old = retention.policy()
    minimum, maximum = (
        kept if given is None else parse_period(given) for given, kept in zip(periods, (old.minimum, old.maximum))
    )
    check_periods(minimum, maximum)
    new = replace(old, minimum=minimum, maximum=maximum)
    outcomes = retention.preview(new, trusting=trust_clock) if dry_run or trust_clock or new != old else []
    print_preview("This would expire:" if dry_run else "This will expire at once, for good:", outcomes, err=as_json)
    if dry_run and not outcomes:
        say("Nothing would expire now.", err=as_json)
    if not dry_run:
        if (minimum or 0) < (old.minimum or 0):
            confirm(f"Shorten the minimum period from {format_period(old.minimum)}? The change is recorded.", yes)
        if trust_clock:
            confirm(f"It is now {now()[:16].replace('T', ' ')} UTC. Is that right, and shall it count?", yes)
            retention.trust_clock()
        elif outcomes:
            confirm("Go ahead?", yes)
        if new != old:
            retention.change(new)
        outcomes = retention.expire()
    doubt = retention.doubt(maximum) if maximum and not trust_clock else 0
    if as_json:
        expired = [each.to_json() for each in outcomes]
        print_json(
            {"dry_run": dry_run, "minimum": minimum, "maximum": maximum, "expired": expired, "uncounted": int(doubt)}
        )
    else:
        would = " would be" if dry_run and new != old else ""
        say(f"Minimum{would}: {format_period(minimum)}" + ("" if minimum else "; anything may be erased."))
        say(f"Maximum{would}: {format_period(maximum)}" + ("" if maximum else "; everything is kept."))
        if outcomes and not dry_run:
            print_outcomes("Expired:", outcomes)
            say(beyond_reach)
    print_doubt(doubt, command)
    return print_problems(outcomes)
