"""Carries out erasures. Each step can be done again, and between any two the store verifies.

1. Append masked copies of the records that lose only a value, and leave a note of intent.
2. Append the erasure record, move everything before it into segments, and sign.
3. Rewrite the segments that hold the records, delete all that was derived from them, and remove the note.
"""

from __future__ import annotations

import shutil
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from keelmark.proof.errors import KeelmarkError, TamperedError, explain
from keelmark.proof.line import encode_payload
from keelmark.proof.record import Record
from keelmark.sources.bookkeeping import ERASURE_KIND, OWN_SOURCE
from keelmark.store.erasure.intent import INTENT_FILE, Intent, erased_lines, read_intent, write_intent
from keelmark.store.erasure.plan import Plan, Request
from keelmark.store.erasure.policy import BlockedError, Policy, policy_lock, time_ago
from keelmark.store.heads import add_head
from keelmark.store.layout import ERRORS_FILE, SPOOL_PREFIX, sync_folder, write_file
from keelmark.store.masking.copies import ON_REQUEST
from keelmark.store.masking.masker import Masker
from keelmark.store.masking.memory import keep_secrets, prune_kept_secrets
from keelmark.store.repair import QUARANTINE_FOLDER
from keelmark.store.segments import list_segments, rotate, segment_lines, write_segment
from keelmark.store.stamps import folder_stamp
from keelmark.store.store import INDEX_FOLDER, POLICY_LEDGER, SEARCH_PARTS, Session, Store, search_part

BEYOND_REACH = (
    "Beyond its reach: the agent's own transcript and files, bundles and exports that were already made, "
    "what was pushed to an archive, and backups."
)
_STALE_SECONDS = 60
_PLANS_KEPT = 4  # Each takes memory for every record of its session.


class Outcome(NamedTuple):
    """How many records lost everything, and how many only a value. With a `problem`, that is what stays."""

    session: str
    records: int = 0
    masked: int = 0
    problem: str = ""


class Plans:
    """Remembers a preview's plans, for the erasure to use where a ledger has not changed since."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[object, Plan]] = {}

    def get(self, session: Session, request: Request) -> Plan:
        stamp, (earlier, plan) = (request, folder_stamp(session.folder)), self._kept.pop(session.id, (None, None))
        if plan is None or earlier != stamp:
            plan = Plan(session, request)
            if plan and len(self._kept) < _PLANS_KEPT:
                self._kept[session.id] = stamp, plan
        return plan


def preview(sessions: Iterable[Session], request: Request, policy: Policy, plans: Plans | None = None) -> list[Outcome]:
    """What `erase` would do. Sessions that it would leave as they are, are left out."""
    outcomes = []
    for session in sessions:
        outcome = Outcome(session.id)
        try:
            if plan := (plans or Plans()).get(session, request):
                outcome = Outcome(session.id, len(plan.whole), len(plan.masked))
                _check(plan, policy)
                outcomes.append(outcome)
        except (BlockedError, TamperedError, OSError) as error:
            outcomes.append(outcome._replace(problem=_explain(error)))
    return outcomes


def erase(session: Session, request: Request, plans: Plans | None = None) -> Outcome:
    """On return the content is in no file of the store. Raises BlockedError if the policy forbids that."""
    with policy_lock(session.store), session.work_lock():
        policy = Policy.load(session.store)
        _resume(session, policy)
        if request.before:  # The maximum may have been raised, or lifted, since the expiry began.
            if not policy.maximum:
                return Outcome(session.id)
            request = request._replace(before=min(request.before, time_ago(policy.maximum)))
        session.appender(OWN_SOURCE).append([])  # Takes in what is spooled or torn, so that the plan sees it.
        add_head(session)
        with session.masking_lock():
            if not (plan := (plans or Plans()).get(session, request)):
                return Outcome(session.id)
            _check(plan, policy)
            if plan.copies:
                plan.copies.append_missing(ON_REQUEST, session.appender(OWN_SOURCE))
                session.appender(OWN_SOURCE).append([])  # The copies are durable before the note is.
            keep_secrets(session)
            intent = Intent("expired" if request.before else "erased", request.scope, plan.records(), session.size())
            write_intent(session, intent)
        _mask_error_log(session.store, request.values)
        _complete(session, intent)
    return Outcome(session.id, len(plan.whole), len(plan.masked))


def erase_each(store: Store, planned: Iterable[Outcome], request: Request, plans: Plans | None = None) -> list[Outcome]:
    """One session's failure does not stop the others."""
    outcomes = []
    for outcome in planned:
        try:
            outcomes.append(outcome if outcome.problem else erase(store.session(outcome.session), request, plans))
        except (KeelmarkError, OSError) as error:
            outcomes.append(outcome._replace(problem=_explain(error)))
    return outcomes


def _check(plan: Plan, policy: Policy) -> None:
    if plan.session.id == POLICY_LEDGER:
        raise BlockedError("the record of holds and retention cannot be erased")
    policy.check(plan.session.id, plan.newest)


def _explain(error: Exception) -> str:
    return f"it is damaged: {error}. See `keelmark repair`" if isinstance(error, TamperedError) else explain(error)


def finish_erasures(store: Store) -> list[str]:
    """Finish those that were cut off, and return their sessions' ids."""
    finished = []
    for note in sorted(store.path.glob(f"sessions/*/{INTENT_FILE}")):
        session = store.session_at(note.parent)
        with policy_lock(store), session.work_lock():
            if _resume(session, Policy.load(store)):
                finished.append(session.id)
    return finished


def _resume(session: Session, policy: Policy) -> bool:
    intent = read_intent(session)
    if intent is None or policy.is_held(session.id):  # A hold stops even an erasure that has begun.
        return False
    _complete(session, intent)
    return True


def _complete(session: Session, intent: Intent) -> None:
    appender, member = session.appender(OWN_SOURCE), encode_payload(intent.payload())[0]
    later = (Record(line, seq) for seq, line in enumerate(session.lines(intent.after), intent.after))
    if not any(record.kind == ERASURE_KIND and member in record.body for record in later):
        appender.append([appender.entry(ERASURE_KIND, member)])
    rotate(appender)
    add_head(session)
    with session.masking_lock():
        _rewrite_segments(session.folder, intent)
        prune_kept_secrets(session)
        _delete_derived(session)
        (session.folder / INTENT_FILE).unlink()
        sync_folder(str(session.folder))


def _rewrite_segments(folder: Path, intent: Intent) -> None:
    segments = list_segments(folder)
    for (first, path), end in zip(segments, [*(first for first, _ in segments[1:]), intent.after]):
        if any(low < end and high >= first for low, high in intent.records.ranges):
            write_segment(path, b"".join(erased_lines(segment_lines(path), first, intent)))


def _delete_derived(session: Session) -> None:
    """Caches, the index with its journals, what `repair` set aside, and what killed writers left half done."""
    for path in session.folder.iterdir():
        with suppress(FileNotFoundError):
            is_in_use = path.name.startswith(f".{SPOOL_PREFIX}") and time.time() - path.stat().st_mtime < _STALE_SECONDS
            if path.suffix in (".cache", ".tmp") and path.name.strip(".")[:10] != "tree.cache" and not is_in_use:
                path.unlink()
    if (session.folder / QUARANTINE_FOLDER).exists():
        shutil.rmtree(session.folder / QUARANTINE_FOLDER)
    index = session.store.path / INDEX_FOLDER
    if index.is_dir():
        spared = set(SEARCH_PARTS) - {search_part(session.folder.name)}  # They never held anything of this session.
        for path in index.iterdir():
            if path.stem not in spared:
                path.unlink(missing_ok=True)
        sync_folder(str(index))


def _mask_error_log(store: Store, values: Sequence[str]) -> None:
    path, masker = store.path / ERRORS_FILE, Masker(detects=False)
    masker.choose(values)
    if values and path.exists():
        write_file(str(path), masker.text(path.read_text("utf-8", "replace")).encode())
