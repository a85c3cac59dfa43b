"""Checks and seeds for what a team archive is sent."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from keelmark.proof.errors import KeelmarkError
from keelmark.store.log import StoreLog
from keelmark.store.store import Store, now
from keelmark.team.archive.archive import Archive
from keelmark.team.archive.entering import Entering
from keelmark.team.archive.intake import PushIntake, Sender
from keelmark.team.archive.logs import machine_of
from keelmark.team.archive.objects import Kept, Receipt
from keelmark.team.archive.settings import Settings
from keelmark.team.push.destination import Destination
from keelmark.team.push.run import push_through
from keelmark.team.upload import Upload, join_sections, split_sections, unpack
from support.planted import Agent, token


class Intercepted(PushIntake):
    def send(self, upload):
        self.upload = upload
        raise KeelmarkError("kept as a seed")


@cache
def first_push():
    """An archive that stays empty, a store's first upload to it, and that store's signer."""
    archive, store = Archive(Settings.load(Path("archive").absolute())), Store(Path("pushing").absolute())
    Agent(store).prompt("Look.").call("env", f"TOKEN={token()}").finish()
    channel = Intercepted(archive, Sender())
    with suppress(KeelmarkError):
        push_through(store, channel, Destination("", ""))
    return archive, channel.upload, StoreLog(store).current.signer()


def check_body(data):
    sections = split_sections(data)
    assert join_sections(sections) == data
    for frame in Upload.parse(sections).frames:
        unpack(frame)


def check_statement(data):
    """Signed, and entered into the catalogue, which is then rolled back."""
    archive, good, signer = first_push()
    upload = Upload.parse([signer.sign(data.decode(errors="replace")).encode(), *good.sections()[1:]])
    with archive.database.open() as db:
        receipt = Receipt(machine_of(db, upload.statement)[0], 0, now(), "", "")
        entering = Entering(db, upload, receipt, archive)
        entering.check(None)
        entering.enter(Kept.sign(receipt, upload.sections(), archive.key), "1")
        db.flush()
        db.rollback()


def body_seeds():
    return [join_sections(first_push()[1].sections())]


def statement_seeds():
    return [first_push()[1].statement.text().encode()]
