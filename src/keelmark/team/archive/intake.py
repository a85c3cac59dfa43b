"""Takes pushes. Creating the machine's next object is the one step that decides, and the catalogue follows it.

So of two processes with rival uploads exactly one succeeds, and a catalogue that a crash left behind catches up.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm.exc import StaleDataError

from keelmark.anchor.protocol import is_signed
from keelmark.proof.errors import TamperedError, UnreadableError
from keelmark.proof.note import Note
from keelmark.store.repair import plan_repair, repair
from keelmark.store.store import now
from keelmark.team.archive.archive import Archive, Concern
from keelmark.team.archive.database import Transaction
from keelmark.team.archive.entering import Entering
from keelmark.team.archive.logs import held_log, keep_waiting, machine_of, stop_waiting, vouched_for, waiting_logs
from keelmark.team.archive.masking import sweep
from keelmark.team.archive.objects import Kept, Receipt, StorageError, genuine_versions, object_name
from keelmark.team.archive.owners import keep_earlier_owners, lineage
from keelmark.team.archive.retention import holds_on, note_time
from keelmark.team.archive.tables import Log, Machine, Recorded, Setting, StoredObject
from keelmark.team.push.destination import Destination
from keelmark.team.push.run import push_through
from keelmark.team.upload import (
    DENIED,
    FORGED,
    MALFORMED,
    MAX_PARTS,
    REWRITTEN,
    STALE,
    HeldLog,
    PushStatus,
    Upload,
    UploadError,
    checkpoint_size,
    digest_of,
    is_for_another,
    split_sections,
)

_ATTEMPTS = 5


class Sender(NamedTuple):
    """The token's id and its owner. Both are empty for the archive's own ledger."""

    token: str = ""
    owner: str = ""


class PushIntake:
    """One sender's way in. It is also a `Channel`, for the archive's own ledger to push through."""

    def __init__(self, archive: Archive, sender: Sender) -> None:
        self._archive, self._sender = archive, sender
        self.records = 0  # That it has taken.

    def status(self, origins: Sequence[str]) -> PushStatus:
        """`origins` are newest first."""
        with self._archive.database.open() as db:
            logs = {each.origin: each for each in db.scalars(select(Log).where(Log.origin.in_(origins)))}
            machine = next((db.get_one(Machine, logs[name].machine) for name in origins if name in logs), None)
            others = waiting_logs(db, self._sender.token, origins[1:]) if origins[1:] else {}
            line = lineage(db, machine.id) if machine and machine.follows else []
            others |= {name: _held(each) for name, each in logs.items() if each.machine in line}
        self._check_token(machine)
        status = self._status_of(machine.id if machine else "")
        return status._replace(logs=others | status.logs)

    def _status_of(self, machine: str) -> PushStatus:
        owed = select(Recorded.hash, Recorded.stored, Recorded.signed).where(Recorded.wanted_from == machine)
        with self._archive.database.open() as db:
            logs = {each.origin: _held(each) for each in db.scalars(select(Log).where(Log.machine == machine))}
            wanted, damaged = (
                {hashed: sizes for hashed, *sizes in db.execute(owed.where(test).limit(MAX_PARTS))}
                for test in (Recorded.damage == "", Recorded.damage != "")
            )
        return PushStatus(str(self._archive.key.key), logs, wanted, damaged)

    def _check_token(self, machine: Machine | None) -> None:
        if machine and machine.token != self._sender.token:
            text = f"The token {self._sender.token} tried to push this machine, which is bound to {machine.token}."
            self._archive.alert(Concern("wrong_token", "medium", machine.id, text, about=self._sender.token))
            raise UploadError(
                DENIED,
                "this store's key is bound to the token that first pushed it. Use that one, or ask an admin to run "
                f"`keelmark team bind {machine.id} --token {self._sender.token}`",
            )

    def receive(self, body: bytes) -> PushStatus:
        try:
            upload = Upload.parse(split_sections(body))
        except (TamperedError, UnreadableError, RecursionError) as error:
            raise UploadError(MALFORMED, f"the upload is malformed: {error}") from None
        return self.send(upload)

    def send(self, upload: Upload) -> PushStatus:
        """On return the upload is in storage and in the catalogue. Raises UploadError or StorageError."""
        try:
            self._authenticate(upload)
            note_time(self._archive)
            if not self._is_known(upload):
                if not upload.note.signatures:
                    return self._keep_waiting(upload)
                self._take_waiting(upload)
            return self._status_of(self._take(upload))
        except TamperedError as error:
            text = f"The token {self._sender.token} sent a forged upload: {error}."
            self._archive.alert(Concern("forged", "high", "", text, about=self._sender.token))
            raise UploadError(FORGED, f"the upload is not what its key signed: {error}") from None
        except UnreadableError as error:
            raise UploadError(MALFORMED, f"the upload is malformed: {error}") from None

    def _is_known(self, upload: Upload) -> bool:
        with self._archive.database.open() as db:
            return db.get(Log, upload.statement.key.name) is not None

    def _keep_waiting(self, upload: Upload) -> PushStatus:
        try:
            with self._archive.database.change() as db:
                held = keep_waiting(db, self._sender.token, upload)
        except IntegrityError:
            raise UploadError(STALE, "the same heads have just arrived") from None
        return PushStatus(str(self._archive.key.key), {upload.statement.key.name: held}, {}, {})

    def _take_waiting(self, signed: Upload) -> None:
        with self._archive.database.open() as db:
            uploads = vouched_for(db, self._sender.token, signed.statement)
        for upload in uploads:
            try:
                self._take(upload)
            except UploadError as refusal:
                if refusal.code not in (STALE, REWRITTEN):  # It is held already, or the archive has its alert.
                    raise
        if uploads:
            with self._archive.database.change() as db:
                stop_waiting(db, self._sender.token, [each.statement.key.name for each in uploads])

    def _take(self, upload: Upload) -> str:
        """Returns the machine's id."""
        for _ in range(_ATTEMPTS):
            if machine := self._attempt(upload):
                self.records += sum(part.end - part.start for part in upload.statement.parts)
                return machine
        raise UploadError(STALE, "other uploads from this machine keep getting in first")

    def _authenticate(self, upload: Upload) -> None:
        statement = upload.statement
        if upload.note.signatures and not is_signed(upload.note, statement.key):
            raise TamperedError("its signature is not valid")
        if not upload.note.signatures and (statement.parts or statement.damaged or not statement.checkpoint):
            raise TamperedError("it is not signed")
        if not upload.note.signatures and not upload.heads and checkpoint_size(statement.checkpoint):
            raise TamperedError("it is not signed, and has no heads")
        digests = [statement.heads, *(part.sha256 for part in statement.parts)]
        if digests != [digest_of(each) for each in (upload.heads, *upload.frames)]:
            raise TamperedError("its heads or records do not match their digests")
        if statement.archive != str(self._archive.key.key):
            raise UnreadableError("it was made for another archive")
        if is_for_another(statement.checkpoint, self._sender.token):
            text = f"The token {self._sender.token} sent an upload that was made for another token."
            self._archive.alert(Concern("wrong_token", "medium", "", text, about=self._sender.token))
            raise UploadError(DENIED, "the upload was made for another token")

    def _attempt(self, upload: Upload) -> str | None:
        """Returns the machine's id, or None if the catalogue was behind and the upload must be checked again."""
        archive = self._archive
        with archive.database.open() as db:
            machine_id, bound = machine_of(db, upload.statement)
            machine = db.get(Machine, machine_id)
            db.expire_all()  # Every other row must be read after the machine's count, or it could be older than that.
            self._check_token(machine or db.get(Machine, bound))
            receipt = Receipt(machine_id, machine.uploads if machine else 0, now(), *self._sender)
            entering = Entering(db, upload, receipt, archive)
            try:
                entering.check(machine)
            except UploadError as refusal:
                db.rollback()
                if catch_up(archive, machine_id, receipt.number):
                    return None
                self._alert_about(refusal, machine_id, upload)
                raise
            if entering.checkpoint:
                cosigned = archive.key.cosign(entering.checkpoint, int(time.time()))
                receipt = receipt._replace(cosigned=cosigned.encode().decode())
            kept = Kept.sign(receipt, upload.sections(), archive.key)
            name, (keep, hold) = object_name(machine_id, receipt.number), _protection(archive, db, entering)
            version = archive.objects.create(name, kept.data, keep=keep, hold=hold)
            if version is not None:
                if not _commit(archive, db, entering, kept, version, was_held=hold):
                    return None
                keep_earlier_owners(archive, machine_id, entering.first_heads, self._sender.owner)
                return machine_id
        if not catch_up(archive, machine_id, receipt.number):
            text = f"The object {name} was not written by this archive, and stands in the way of this machine's pushes."
            archive.alert(Concern("storage", "high", machine_id, text, about=name))
            raise StorageError("the archive's storage has been tampered with; its admin has an alert")
        return None

    def _alert_about(self, refusal: UploadError, machine: str, upload: Upload) -> None:
        statement = upload.statement
        if refusal.code == REWRITTEN:
            text = f"A push was refused, as {str(refusal).partition('. ')[0]}."
            evidence = (
                statement.checkpoint and Note.parse(statement.checkpoint.encode()).only(statement.key).encode().decode()
            )
            self._archive.alert(Concern("rewritten", "high", machine, text, statement.key.name, evidence))
        elif refusal.code == FORGED:
            text = f"A push was refused, as its records are not those that were signed: {refusal}."
            self._archive.alert(Concern("damaged", "high", machine, text, about=refusal.session))


def _held(log: Log) -> HeldLog:
    return held_log(log.size, log.peaks, log.cosigned, log.custody)


def _protection(archive: Archive, db: Transaction, entering: Entering) -> tuple[int, bool]:
    """For how many seconds the policy wants the object locked, and whether it is under a hold."""
    if not (archive.settings.bucket and entering.with_records):
        return 0, False
    minimum = db.scalar(select(Setting.value).where(Setting.name == "minimum"))
    return int(minimum or 0), bool(holds_on(db, entering.machine_id, entering.with_records))


def _commit(archive: Archive, db: Transaction, entering: Entering, kept: Kept, version: str, *, was_held: bool) -> bool:
    """False if a rival upload has its number, which only storage that ignores conditional writes lets happen."""
    place = kept.receipt.machine, kept.receipt.number
    for concern in entering.concerns:  # First, so that a crash cannot lose one.
        archive.alert(concern, again=False)
    with archive.database.writing():
        try:
            entering.enter(kept, version)
            db.commit()
        except (IntegrityError, StaleDataError):  # Another process found the object, and entered it.
            db.rollback()
            entered = db.get(StoredObject, place)
            if entered is None:
                raise
            if entered.version != version:
                return False
    # Whoever placed or lifted a hold meanwhile could not see this object.
    if (is_held := _protection(archive, db, entering)[1]) != was_held:
        archive.objects.set_hold(object_name(*place), version, is_held)
    db.close()
    with suppress(TamperedError):  # Damage to what was held before is the indexer's to report, and no forgery.
        sweep(archive, entering.machine_id, entering.with_records)
    return True


def _uploads_of(db: Transaction, machine: str) -> int:
    return db.scalar(select(Machine.uploads).where(Machine.id == machine)) or 0


def catch_up(archive: Archive, machine: str, known: int) -> bool:
    """Enter the machine's objects that the catalogue lacks. True if it now has more than `known`."""
    while True:
        with archive.database.open() as db:
            number = _uploads_of(db, machine)
        if not enter_object(archive, machine, number):
            return number > known


def enter_object(archive: Archive, machine_id: str, number: int, versions: Sequence[str] | None = None) -> bool:
    """False if the archive has written no such object."""
    found = genuine_versions(archive.objects, object_name(machine_id, number), archive.key.log_key, versions)
    for version, kept in found.items():
        with archive.database.open() as db:
            machine = db.get(Machine, machine_id)
            if (machine.uploads if machine else 0) == number:
                entering = Entering(db, Upload.parse(kept.sections), kept.receipt, archive)
                try:
                    entering.check(machine)
                except UploadError:
                    db.rollback()
                    if _uploads_of(db, machine_id) == number:
                        raise
                else:
                    _commit(archive, db, entering, kept, version, was_held=False)
        return True
    return False


def store_ledger(archive: Archive) -> None:
    """Sign what is new in the archive's ledger, and put it in storage: the archive pushes it to itself."""
    ledger = archive.ledger
    ledger.has_news = False
    if not ledger.store.exists():
        return
    # Nothing secret is written there, and a token's hash must not be taken for one.
    destination = Destination("", name=f"archive on {ledger.host}", include_secrets=True)
    try:
        try:
            is_sound = not push_through(ledger.store, PushIntake(archive, Sender()), destination).is_damaged
        except UploadError as refusal:
            if refusal.code != REWRITTEN:
                raise
            is_sound = False
        if not is_sound:  # That has raised an alert, and the ledger must go on.
            repair(ledger.store, plan_repair(ledger.store, restored_backup=True))
            push_through(ledger.store, PushIntake(archive, Sender()), destination)
    except BaseException:
        ledger.has_news = True
        raise
