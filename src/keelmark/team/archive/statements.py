"""The archive's later statements: what is left of a record that lost a value (docs/format/erasure.md).

The archive cannot add to a machine's chain, so a statement is kept in the record's object, under the id of the erasure
that made it. It stands only while that is the last erasure to name the record.
"""

from __future__ import annotations

import io
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from hashlib import sha256
from itertools import chain, islice

from sqlalchemy import func, select
from sqlalchemy.exc import IntegrityError

from keelmark.events.bookkeeping import OWN_SOURCE
from keelmark.masking.masker import Masker
from keelmark.proof.errors import TamperedError
from keelmark.proof.line import SALT_BYTES, build_header, build_stamp
from keelmark.proof.record import Record
from keelmark.proof.spelling import Seqs
from keelmark.store.erasure.plan import Plan
from keelmark.store.secrets.copies import ON_REQUEST
from keelmark.store.secrets.survey import SecretSurvey
from keelmark.store.store import now
from keelmark.team.archive.archive import Archive
from keelmark.team.archive.decisions import note_erasure
from keelmark.team.archive.ledger import read_ledger
from keelmark.team.archive.objects import Kept, object_name
from keelmark.team.archive.reading import ArchivedSession
from keelmark.team.archive.tables import Erased, Setting, StoredObject, StoredPart
from keelmark.team.upload import pack, unpack
from keelmark.verify.manifest import ERASURES_MEMBER, STATEMENTS_MEMBER
from keelmark.verify.withheld import Archived, Erasure

_NONE = "none"  # Ends the id of an erasure that left no statement. Of two with one number, it sorts last.
_FILLED = "erasures"  # A setting: the table has those from before it existed.
_MAX_BYTES = 1 << 32  # Of one object's statements. The archive wrote and signed them itself.


def parts_with(archive: Archive, key: str, records: Seqs) -> list[StoredPart]:
    with archive.database.open() as db:
        parts = db.scalars(select(StoredPart).where(StoredPart.session == key).order_by(StoredPart.start))
        return [part for part in parts if any(a < part.stop and part.start <= b for a, b in records.ranges)]


def _erasures(session: ArchivedSession) -> Sequence[Erased]:
    """In the order that they were made."""
    with session.archive.database.open() as db:
        return db.scalars(select(Erased).where(Erased.session == session.key).order_by(Erased.id, Erased.time)).all()


def next_id(session: ArchivedSession, *, has_statements: bool = False) -> str:
    with session.archive.database.open() as db:
        last = db.scalar(select(func.max(Erased.id)).where(Erased.session == session.key))
    number = int(last.partition("-")[0]) + 1 if last else 1
    return f"{number:09}-{os.urandom(4).hex() if has_statements else _NONE}"


def _standing(session: ArchivedSession) -> dict[int, str]:
    """By record: the erasure whose statement may stand in for it."""
    standing: dict[int, str] = {}
    for erasure in _erasures(session):
        records = Seqs.parse(erasure.records)
        if erasure.id and not erasure.id.endswith(_NONE):
            standing |= dict.fromkeys(records, erasure.id)
        else:
            standing = {seq: erasure_id for seq, erasure_id in standing.items() if seq not in records}
    return standing


def _entries(packed: bytes) -> Iterator[tuple[str, str, bytes]]:
    for entry in io.BytesIO(unpack(packed, _MAX_BYTES) if packed else b""):
        key, erasure_id, line = entry.split(b" ", 2)
        yield key.decode(), erasure_id.decode(), line


def _pack(entries: Sequence[tuple[str, str, bytes]]) -> bytes:
    return pack([f"{key} {erasure_id} ".encode() + line for key, erasure_id, line in entries]) if entries else b""


def add_statements(packed: bytes, key: str, erasure_id: str, lines: list[bytes]) -> bytes:
    return _pack([*_entries(packed), *((key, erasure_id, line) for line in lines)])


def prune_statements(packed: bytes, session: ArchivedSession) -> bytes:
    entries, standing = list(_entries(packed)), _standing(session) if packed else {}
    left = [each for each in entries if each[0] != session.key or standing.get(Record(each[2], 0).seq) == each[1]]
    return packed if left == entries else _pack(left)


def _open_object(archive: Archive, place: tuple[str, int]) -> Kept:
    def version() -> str:
        with archive.database.open() as db:
            return db.get_one(StoredObject, place).version

    name = object_name(*place)
    while True:
        asked = version()
        try:
            return Kept.open(name, archive.objects.read(name, asked), archive.key.log_key)
        except TamperedError:
            if version() == asked:  # Or else an erasure has just rewritten it.
                raise


def read_statements(session: ArchivedSession) -> dict[int, bytes]:
    """By record, in order."""
    standing, found = _standing(session) if session.row.erased != "{}" else {}, {}
    parts = parts_with(session.archive, session.key, Seqs.of(standing)) if standing else []
    for place in dict.fromkeys((part.machine, part.number) for part in parts):
        for key, erasure_id, line in _entries(_open_object(session.archive, place).statements):
            if key == session.key and standing.get(seq := Record(line, 0).seq) == erasure_id:
                found[seq] = line
    return dict(sorted(found.items()))


def hides_as_much(one: Record, other: Record) -> bool:
    """Of two masked forms of a record: whether `one` has an asterisk wherever they differ."""
    texts = []
    for record in (one, other):
        record.parse_body()
        texts.append(json.dumps(record.meta).encode() + record.payload())
    return len(texts[0]) == len(texts[1]) and all(mine in (theirs, ord("*")) for mine, theirs in zip(*texts))


def _fill_in_old_erasures(archive: Archive) -> None:
    entries = [entry for entry in read_ledger(archive) if entry["kind"] == "erase"]
    with suppress(IntegrityError), archive.database.change() as db:  # Another process may be doing the same.
        for entry in entries:
            note_erasure(db, entry["time"], entry)
        db.merge(Setting(name=_FILLED, value="all"))


def archived_view(session: ArchivedSession) -> Archived:
    """Who erased what here, and the statements about the records that nothing else stands in for."""
    if session.row.erased == "{}":
        return Archived([], tuple)
    if not session.archive.setting(_FILLED):
        _fill_in_old_erasures(session.archive)

    @cache
    def statements() -> list[bytes]:
        found, lacking = read_statements(session), set()
        for seq, line in enumerate(session.lines() if found else ()):
            record = Record(line, seq)
            if record.withheld == "erased":
                lacking.add(seq)
            elif not record.withheld:
                lacking.discard(seq if record.copy_of is None else record.copy_of)
        return [line for seq, line in found.items() if seq in lacking]

    rows = _erasures(session)
    return Archived(
        [Erasure(row.time, row.by, "archive", row.reason, row.scope, row.records) for row in rows], statements
    )


def bundle_members(view: Archived, excerpt: Seqs | None) -> dict[str, bytes]:
    named = (
        {name: getattr(each, name) for name in ("time", "by", "reason", "scope", "records")} for each in view.erasures
    )
    members = {
        ERASURES_MEMBER: "".join(f"{json.dumps(each)}\n" for each in named).encode(),
        STATEMENTS_MEMBER: b"".join(
            line for line in view.statements() if not excerpt or Record(line, 0).seq in excerpt
        ),
    }
    return {name: content for name, content in members.items() if content}


def without_secrets(statements: Iterable[bytes], masker: Masker) -> list[bytes]:
    """A machine may have sent one with no masked copy."""
    survey, masked = SecretSurvey(masker, tuple), []
    for line in statements:
        record = Record(line, 0)
        survey.add_stand_in(record, record.seq)
        body = survey.masked_body(record, record.seq, os.urandom(SALT_BYTES))
        masked.append(_copy_line(record.seq, record.seq, bytes(32), body))
    return masked


def _copy_line(seq: int, original: int, prev: bytes, body: bytes) -> bytes:
    stamp = build_stamp(now(), OWN_SOURCE, ON_REQUEST, copy_of=original)
    return build_header(seq, stamp, prev.hex().encode(), sha256(body).hexdigest().encode()) + body + b"\n"


class Restated:
    """A session with its statements linked on as masked copies, so that an erasure is planned as in a store."""

    def __init__(self, session: ArchivedSession) -> None:
        self.id, self.hash, self._session = session.id, session.hash, session

    @cached_property
    def _copies(self) -> list[bytes]:
        size, copies = self._session.size(), list[bytes]()
        for original, statement in read_statements(self._session).items():
            last = Record(copies[-1] if copies else next(self._session.lines(size - 1)), 0)
            copies.append(_copy_line(last.seq + 1, original, last.leaf, Record(statement, original).body))
        return copies

    def size(self) -> int:
        return self._session.size()

    def lines(self, start: int = 0) -> Iterator[bytes]:
        return chain(self._session.lines(start), islice(self._copies, max(0, start - self.size()), None))

    def records(self, plan: Plan) -> Seqs:
        """Those of the machine's chain that the erasure names. Naming an original ends any statement about it."""
        named = chain(plan.records() if plan else (), plan.whole, plan.masked)
        return Seqs.of(seq for seq in named if seq < self.size())

    def statements(self, plan: Plan) -> dict[int, bytes]:
        """By original. Each is made from the machine's masked copy, where that is shown in the original's place."""
        if not (plan.copies and plan.survey):
            return {}
        shown = dict(json.loads(self._session.row.masked))
        wanted = {original: seq for seq, original in plan.copies.wanted.items() if original not in plan.copies.chosen}
        bases = {*wanted.values(), *(shown[each] for each in wanted if each in shown)}
        records = {seq: Record(line, seq) for seq, line in enumerate(self.lines()) if seq in bases}
        found = {}
        for original, seq in sorted(wanted.items()):
            base = records[shown.get(original, seq)]
            base = records[seq] if base.withheld else base
            base.parse_body()
            body = plan.survey.masked_body(base, seq, os.urandom(SALT_BYTES))
            found[original] = _copy_line(original, original, bytes(32), body)
        return found
