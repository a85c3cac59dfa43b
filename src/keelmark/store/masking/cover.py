"""Brings a ledger to a point where every record with a secret has its masked copy. A head is signed only there."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from hashlib import sha256
from typing import Any, NamedTuple

from keelmark import __version__
from keelmark.proof.errors import KeelmarkError
from keelmark.sources.bookkeeping import OWN_SOURCE
from keelmark.store.append import Appender
from keelmark.store.erasure.intent import Intent, erased_lines, read_intent
from keelmark.store.masking.copies import FOR_SECRETS, ON_REQUEST, Copies
from keelmark.store.masking.masker import CHOSEN, Masker
from keelmark.store.masking.memory import Memory, in_hex
from keelmark.store.masking.settings import Settings
from keelmark.store.masking.survey import Survey
from keelmark.store.store import Session

MIN_REMEMBERED_BYTES = 32 << 10  # Searching a shorter ledger again costs less than a file.
_ROUNDS = 3  # The last one makes writers wait.


class Cover(NamedTuple):
    """For the first `size` records. `chosen` maps each record to hide to the copy that stands in for it."""

    size: int
    chosen: dict[int, int]
    on_request: set[int]  # Those of them that hold a value that the user named.
    counts: dict[str, int]
    unfinished: Intent | None  # An erasure that has begun. Its records count as gone.
    masking: str = ""  # As in a manifest.


class _UnderLock(Appender):
    """For a caller that already holds the ledger's lock."""

    def locked(self) -> Any:
        return nullcontext()


def cover_turn(session: Session, signed: int) -> int:
    """Make the copies for what follows the first `signed` records. Returns the size that may be signed.

    The caller holds the session's masking lock.
    """
    memory = Memory({})
    try:
        memory = Memory.load(session)
        masker = Masker()
    except KeelmarkError as error:  # Neither damaged notes nor a mistake in the user's rules may stop the signing.
        session.store.note_error(str(error))
        return _cover(session, memory.teach(Masker(Settings())), min(memory.size, signed), {}, FOR_SECRETS)[0].size
    return _remembering(session, memory, masker, min(memory.size, signed))[0].size


def cover_session(session: Session, values: Sequence[str] = (), *, secrets: bool = True) -> Cover:
    """Make whatever copies a bundle needs. The caller holds the session's masking lock."""
    memory, masker = Memory.load(session), Masker(detects=secrets)
    masker.choose(values)
    if secrets and not values:
        is_current = memory.swept and not read_intent(session)  # An erasure changes which copies stand in.
        cover, swept = _remembering(session, memory, masker, memory.size if is_current else 0)
        if swept:
            return cover
        # A record that has only just arrived gave away a value, which earlier records may hold too.
        return _cover(session, masker, 0, {}, FOR_SECRETS, is_final=True)[0]
    return _cover(session, memory.teach(masker) if secrets else masker, 0, {}, ON_REQUEST, is_final=True)[0]


def _remembering(session: Session, memory: Memory, masker: Masker, start: int) -> tuple[Cover, bool]:
    """Also returns whether every record has been searched for every value."""
    known = len(memory.teach(masker).values)
    cover, first = _cover(session, masker, start, dict(memory.chosen) if start else {}, FOR_SECRETS)
    swept = (memory.swept and len(masker.values) == known) if start else len(masker.values) == first.values_sought
    is_news = (cover.size, swept) != (memory.size, memory.swept)
    if is_news and not cover.unfinished and (memory.size or first.bytes_read >= MIN_REMEMBERED_BYTES):
        Memory(in_hex(masker.values), cover.size, list(cover.chosen.items()), swept).save(session)
    return cover, swept


def _lines(session: Session, start: int, intent: Intent | None) -> Iterable[bytes]:
    return erased_lines(session.lines(start), start, intent)


def _cover(
    session: Session, masker: Masker, start: int, chosen: dict[int, int], kind: str, *, is_final: bool = False
) -> tuple[Cover, Survey]:
    """Records that arrive among the copies need copies too, so this may take several rounds.

    If it `is_final`, a round that learns a new value searches from the first record again.
    """
    intent = read_intent(session)
    surveys: list[Survey] = []
    on_request: set[int] = set()
    for rounds_left in reversed(range(_ROUNDS)):
        held = None if rounds_left else _UnderLock(str(session.store.path), session.id, OWN_SOURCE, sha256)
        with session.appender(OWN_SOURCE).locked() if held else nullcontext():
            if held:
                held.append([])  # So that nothing spooled or torn slips in with the copies.
            survey = Survey(masker, partial(_lines, session, start, intent), start).learn()
            if is_final and surveys and len(masker.values) > surveys[-1].values_sought:
                survey.reach_back(partial(_lines, session, 0, intent), (), are_all=False)
            copies = Copies(session, survey.locate())
            added = copies.append_missing(kind, held or session.appender(OWN_SOURCE))
        surveys.append(survey)
        chosen.update(copies.chosen)
        named = (seq for seq in copies.wanted if any(span.kind == CHOSEN for span in survey.spans[seq]))
        on_request.update(copies.wanted[seq] for seq in named)
        start, size = survey.size, max(survey.size - 1, *copies.chosen.values(), -1) + 1
        if size == survey.size + added:
            break
    masking = __version__ if masker.detects and not masker.settings.allowed else ""
    return Cover(size, chosen, on_request, masker.counts(), intent, masking), surveys[0]
