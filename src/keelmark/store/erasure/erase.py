"""Carries out erasures. Each step can be done again, and between any two the store verifies.

1. Append masked copies of the records that lose only a value, and leave a note of intent.
2. Append the erasure record, move everything before it into segments, and sign.
3. Rewrite the segments that hold the records, delete all that was derived from them, and remove the note.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path

from keelmark.events.bookkeeping import ERASURE_KIND, OWN_SOURCE
from keelmark.events.event import Json
from keelmark.proof.errors import KeelmarkError, TamperedError
from keelmark.proof.line import encode_payload
from keelmark.proof.record import Record
from keelmark.store.erasure.ages import StoreAges
from keelmark.store.erasure.intent import INTENT_FILE, Intent, erased_lines, read_intent, write_intent
from keelmark.store.erasure.leftovers import StrayCopies, delete_derived, mask_error_logs
from keelmark.store.erasure.outcome import ErasureOutcome, copies_first
from keelmark.store.erasure.plan import ErasureTarget, Plan, masker_for
from keelmark.store.erasure.policy import BlockedError, RetentionPolicy, login_name, policy_lock
from keelmark.store.heads import add_head
from keelmark.store.layout import sync_folder
from keelmark.store.secrets.copies import ON_REQUEST
from keelmark.store.secrets.kept import keep_secrets, prune_kept_secrets
from keelmark.store.segments import list_segments, rotate, segment_lines, write_segment
from keelmark.store.stamps import folder_stamp
from keelmark.store.store import POLICY_LEDGER, Session, Store
from keelmark.store.strays import Strays

BEYOND_REACH = (
    "Beyond its reach: the agent's own transcript and files, bundles and exports that were already made, "
    "what was pushed to an archive, and backups."
)
_PLANS_KEPT = 4  # Each takes memory for every record of its session.


class Eraser:
    """Previews erasures in a store, and carries them out. `describe` gives a preview its details."""

    def __init__(
        self, store: Store, describe: Callable[[Session, Plan], Json] | None = None, ages: StoreAges | None = None
    ) -> None:
        self._store, self._describe = store, describe
        self._ages, self._strays = ages or StoreAges(store), Strays(store)
        self._plans: dict[str, tuple[object, Plan]] = {}

    def _plan(self, session: Session, request: ErasureTarget) -> Plan:
        """A preview's plan serves the erasure, unless the ledger has changed since."""
        stamp, (earlier, plan) = (request, folder_stamp(session.folder)), self._plans.pop(session.id, (None, None))
        if plan is None or earlier != stamp:
            plan = Plan(session, request)
            if plan and len(self._plans) < _PLANS_KEPT:
                self._plans[session.id] = stamp, plan
        return plan

    def _look(self, session: Session, request: ErasureTarget) -> tuple[Plan, StrayCopies, ErasureOutcome]:
        plan = self._plan(session, request)
        strays = StrayCopies(self._strays.of(session), plan)
        paths = tuple(str(path.relative_to(self._store.path)) for path in strays.paths)
        return plan, strays, ErasureOutcome.of(session.id, plan)._replace(strays=paths)

    def _check(self, session: Session, plan: Plan, policy: RetentionPolicy) -> None:
        if session.id == POLICY_LEDGER:
            raise BlockedError("the record of holds and retention cannot be erased")
        newest = max(plan.whole | plan.masked, default=0)
        policy.check(session.id, policy.holds_on(session.id), lambda: self._ages.of(session, newest))

    def preview(self, session: Session, request: ErasureTarget, policy: RetentionPolicy) -> ErasureOutcome:
        outcome = ErasureOutcome(session.id, request)
        try:
            plan, _, outcome = self._look(session, request)
            if self._describe:
                outcome = outcome._replace(details=self._describe(session, plan))
            if not outcome.is_empty:
                self._check(session, plan, policy)
        except (BlockedError, TamperedError, OSError) as error:
            return outcome.refused(error)
        return outcome

    def erase(self, session: Session, request: ErasureTarget) -> ErasureOutcome:
        """On return the content is in no file of the store. Raises BlockedError if the policy forbids that."""
        with policy_lock(self._store), session.work_lock():
            policy = RetentionPolicy.load(self._store)
            _resume(session, policy)
            if request.until is not None:  # The maximum may have been raised, or lifted, since the expiry began.
                due = self._ages.older_than(session, policy.maximum) if policy.maximum else 0
                request = request._replace(until=min(request.until, due))
            session.appender(OWN_SOURCE).append([])  # Takes in what is spooled or torn, so that the plan sees it.
            add_head(session)
            with session.masking_lock():
                plan, strays, outcome = self._look(session, request)
                if outcome.is_empty:
                    return outcome
                self._check(session, plan, policy)
                strays.clear()  # First, since no note says which they are.
                if not plan:
                    return outcome
                intent = _begin(session, plan)
            mask_error_logs(self._store, request)
            _complete(session, intent)
        return outcome

    def carry_out(self, previewed: Iterable[ErasureOutcome]) -> list[ErasureOutcome]:
        """One session's failure does not stop the others."""

        def carry_out_one(outcome: ErasureOutcome) -> ErasureOutcome:
            try:
                done = outcome if outcome.problem else self.erase(self._store.session(outcome.session), outcome.request)
            except (KeelmarkError, OSError) as error:
                return outcome.refused(error)
            return done._replace(details=outcome.details)

        return copies_first(carry_out_one, previewed)


def erase(session: Session, request: ErasureTarget) -> ErasureOutcome:
    """Erase from this one session, with no preview."""
    return Eraser(session.store).erase(session, request)


def _begin(session: Session, plan: Plan) -> Intent:
    request, appender = plan.request, session.appender(OWN_SOURCE)
    if plan.copies:
        plan.copies.append_missing(ON_REQUEST, appender)
        appender.append([])  # The copies are durable before the note is.
    keep_secrets(session)
    by = masker_for(request.values, whole=False).text(login_name()) if request.until is None else ""
    write_intent(session, intent := Intent(request.reason, request.scope, plan.records(), session.size(), by))
    return intent


def finish_erasures(store: Store) -> list[str]:
    """Finish those that were cut off, and return their sessions' ids."""
    finished = []
    for note in sorted(store.path.glob(f"sessions/*/{INTENT_FILE}")):
        if note.parent.name in store.folder_names():  # Or else it is in a stray copy of the folder.
            session = store.session_at(note.parent)
            with policy_lock(store), session.work_lock():
                if _resume(session, RetentionPolicy.load(store)):
                    finished.append(session.id)
    return finished


def _resume(session: Session, policy: RetentionPolicy) -> bool:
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
        delete_derived(session)
        (session.folder / INTENT_FILE).unlink()
        sync_folder(str(session.folder))


def _rewrite_segments(folder: Path, intent: Intent) -> None:
    segments = list_segments(folder)
    for (first, path), end in zip(segments, [*(first for first, _ in segments[1:]), intent.after]):
        if any(low < end and high >= first for low, high in intent.records.ranges):
            write_segment(path, b"".join(erased_lines(segment_lines(path), first, intent)))
