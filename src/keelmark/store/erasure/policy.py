"""Holds and retention. The policy ledger is their only home, so a change cannot go unrecorded."""

from __future__ import annotations

import getpass
import json
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from keelmark.proof.chain import Chain, follow_heads
from keelmark.proof.errors import KeelmarkError, TamperedError
from keelmark.proof.line import encode_payload, format_time
from keelmark.sources.bookkeeping import OWN_SOURCE
from keelmark.store.lock import FileLock
from keelmark.store.log import StoreLog
from keelmark.store.store import WORK_PATIENCE, Store

_UNIT_SECONDS = {"y": 365 * 86400, "w": 7 * 86400, "d": 86400, "h": 3600, "s": 1}


class BlockedError(KeelmarkError):
    """A hold or the minimum period forbids an erasure."""


def parse_period(text: str) -> int | None:
    """In seconds. There is no `m`, which some would read as minutes and some as months."""
    if text.lower() == "none":
        return None
    found = re.fullmatch(r"([0-9]{1,9}) ?(y(?:ears?)?|w(?:eeks?)?|d(?:ays?)?|h(?:ours?)?|s(?:econds?)?)", text.lower())
    if not found or not 0 < (seconds := int(found[1]) * _UNIT_SECONDS[found[2][0]]) <= 1000 * _UNIT_SECONDS["y"]:
        raise KeelmarkError(f"{text!r} is not a period; write one such as 12h, 90d, 6w or 7y, or `none`")
    return seconds


def format_period(seconds: int | None) -> str:
    if seconds is None:
        return "none"
    return next(f"{seconds // size}{unit}" for unit, size in _UNIT_SECONDS.items() if seconds % size == 0)


def time_ago(seconds: int) -> str:
    return format_time(max(0, time.time_ns() - seconds * 1_000_000_000))


@dataclass
class Policy:
    minimum: int | None = None  # Seconds.
    maximum: int | None = None
    holds: dict[str | None, dict[str, Any]] = field(default_factory=dict)  # By session id. None is the whole store.

    @classmethod
    def load(cls, store: Store) -> Policy:
        policy, ledger = cls(), store.policy_ledger()
        try:
            heads = [signed.head for signed in StoreLog(store).heads_of(ledger.hash)]
            for record in follow_heads(Chain(ledger.hash), ledger.lines(), heads):
                if record.withheld:
                    raise TamperedError(f"record {record.seq} was taken out")
                if record.source != OWN_SOURCE:  # An agent may have chosen this ledger's name as its session id.
                    continue
                record.parse_body()
                if record.kind == "retention":
                    policy.minimum, policy.maximum = record.value["minimum"], record.value["maximum"]
                elif record.kind == "hold":
                    policy.holds[record.value["session"]] = {**record.value, "since": record.time}
                elif record.kind == "release":
                    policy.holds.pop(record.value["session"], None)
        except TamperedError as error:
            raise TamperedError(
                f"the record of holds and retention is damaged: {error}. See `keelmark repair`"
            ) from None
        return policy

    def is_held(self, session_id: str) -> bool:
        return None in self.holds or session_id in self.holds

    def check(self, session_id: str, newest: str) -> None:
        """Raises BlockedError unless the session's records from as late as `newest` may be erased."""
        if self.is_held(session_id):
            target = "--all" if None in self.holds else session_id
            raise BlockedError(f"the session {session_id} is under a hold; `keelmark hold --release {target}` lifts it")
        if self.minimum and newest > time_ago(self.minimum):
            period = format_period(self.minimum)
            raise BlockedError(
                f"the session {session_id} has content from {newest[:10]}, within the minimum retention period of "
                f"{period}; it can be erased once that has passed"
            )


def policy_lock(store: Store) -> FileLock:
    """Held while changing the policy and while erasing, so that no erasure outlasts the placing of a hold."""
    store.create()
    return FileLock(str(store.path / "policy.lock"), WORK_PATIENCE)


def _record(store: Store, kind: str, fields: dict[str, Any]) -> None:
    from keelmark.store.heads import add_head  # Reading the policy needs nothing that signing does.

    with suppress(OSError, KeyError):  # A container's user may have no name.
        fields["by"] = getpass.getuser()
    ledger = store.policy_ledger()
    appender = ledger.appender(OWN_SOURCE)
    appender.append([appender.entry(kind, encode_payload(json.dumps(fields).encode())[0])])
    add_head(ledger)


def check_periods(minimum: int | None, maximum: int | None) -> None:
    if minimum and maximum and minimum > maximum:
        raise KeelmarkError(
            f"the minimum, {format_period(minimum)}, is longer than the maximum, {format_period(maximum)}"
        )


def set_retention(store: Store, minimum: int | None, maximum: int | None) -> None:
    check_periods(minimum, maximum)
    with policy_lock(store):
        Policy.load(store)  # Nothing is added to a ledger that is damaged.
        _record(store, "retention", {"minimum": minimum, "maximum": maximum})


def place_hold(store: Store, session_id: str | None, reason: str = "") -> None:
    with policy_lock(store):
        Policy.load(store)
        _record(store, "hold", {"session": session_id, "reason": reason})


def release_hold(store: Store, session_id: str | None, reason: str = "") -> None:
    with policy_lock(store):
        if session_id not in Policy.load(store).holds:
            what = "the whole store" if session_id is None else f"the session {session_id} itself"
            raise KeelmarkError(f"there is no hold on {what}; `keelmark hold` lists the holds")
        _record(store, "release", {"session": session_id, "reason": reason})
