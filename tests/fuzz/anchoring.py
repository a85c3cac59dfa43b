"""Checks and seeds for the clients of anchoring services and of an archive. An input is one answer that they get."""

import json
import shutil
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from fuzz.pushes import first_push

from keelmark.anchor.audit import audit
from keelmark.anchor.protocol import RECEIPT_HEADER
from keelmark.anchor.services import Service
from keelmark.anchor.submit import anchor_store
from keelmark.anchor.timestamping import rekor_key, submit_to_rekor
from keelmark.anchor.transport import Transport
from keelmark.anchor.witness_log import HeadJournal, Seen
from keelmark.folders import state_path
from keelmark.outbound import Reply
from keelmark.proof.note import Note
from keelmark.store.log import StoreLog
from keelmark.store.store import Store
from keelmark.team.push.client import HttpChannel, audit_archive
from keelmark.team.push.destination import Destination
from keelmark.team.push.pusher import Pusher
from keelmark.witness.key import WitnessKey
from support.rekor import Rekor
from support.services import Asked, witness_thread
from support.team import notes
from support.toy_log import fill


class Recording(Transport):
    def __init__(self):
        super().__init__()
        self.replies = {}

    def _send(self, request):
        return self.replies.setdefault(urlsplit(request.url).path, super()._send(request))


class Replaying(Transport):
    """It opens no connection."""

    def __init__(self, answer):
        super().__init__()
        self._answer = answer

    def _send(self, request):
        return self._answer(request._replace(url=urlsplit(request.url).path))


@cache
def witnessed():
    """A store that was anchored and audited, the witness, and each of its answers."""
    store, transport = notes(Store(Path("anchored").absolute()), "s", 1).store, Recording()
    with witness_thread(Path("audited").absolute()) as running:
        fill(running.witness, 3)
        service = anchor_store(store, [Service("witness", running.url)], transport)[0].service
        audit(store, [service], transport, [], [])
    shutil.copytree(StoreLog(store).current.anchors.path, "anchors")
    return store, service, transport.replies, Path("anchors").absolute()


def check_witness_answer(data):
    """The input is a path, a status, a receipt and a body. No changed head or tile passes an audit."""
    store, service, replies, anchors = witnessed()
    path, status, receipt, body = (*data.split(b"\n", 3), b"", b"", b"")[:4]
    path, headers = path.decode("latin-1"), {"content-type": "text/x.tlog.size"}
    headers |= {RECEIPT_HEADER: receipt.decode("latin-1")} if receipt else {}
    changed = replies | {path: Reply({b"200": 200, b"404": 404, b"409": 409}.get(status, 503), headers, body)}
    transport = Replaying(lambda request: changed.get(request.url, Reply(404, {}, b"")))
    folder = StoreLog(store).current.anchors.path
    for each in (state_path("witnesses"), folder):
        shutil.rmtree(each, ignore_errors=True)
    if path == "/add-checkpoint":
        (outcome,) = anchor_store(store, [service], transport)
        assert outcome.error or replies[path].body in body or outcome.anchor.time
        return
    shutil.copytree(anchors, folder)
    report = audit(store, [service], transport, [], [], full=True)[0]
    if report.state == "consistent" and path in replies and path.startswith(("/tile", "/checkpoint")):
        assert body == replies[path].body or Note.parse(body).text == Note.parse(replies[path].body).text


def witness_answer_seeds():
    replies = witnessed()[2].items()
    seeds = [f"{path}\n200\n{it.headers.get(RECEIPT_HEADER, '')}\n".encode() + it.body for path, it in replies]
    return [*seeds, b"/add-checkpoint\n409\n\n1\n"]


@cache
def _rekor_key():
    """It signs alike each time, so that one answer fits every request."""
    key = rekor_key(Path(), keep=False)
    signature = key.sign(b"", ec.ECDSA(hashes.SHA256()))
    return SimpleNamespace(sign=lambda *_: signature, public_key=key.public_key)


def _submit(version, answer):
    return submit_to_rekor(
        Replaying(answer), Service("rekor", "https://rekor.test", version=version), _rekor_key(), b""
    )


def check_rekor_answer(data):
    _submit(2 if b"logId" in data else 1, lambda request: Reply(201, {}, data))


def rekor_answer_seeds():
    seeds = []

    def answer(request):
        seeds.append(Rekor(len(seeds) + 1).answer(Asked("POST", request.url, {}, request.body)).body)
        return Reply(201, {}, seeds[-1])

    for version in (1, 2):
        _submit(version, answer)
    return seeds


@cache
def _journal():
    key = WitnessKey()
    return HeadJournal(key.key), Seen(key.sign_head(f"{key.key.name}\n1\n{'A' * 43}=\n"), "an audit")


def check_journal(data):
    """Whatever a crash or an editor left in it, the next head is read back."""
    journal, head = _journal()
    journal.folder.mkdir(parents=True, exist_ok=True)
    journal.path.write_bytes(data)
    journal.add([head])
    assert journal.read()[0][-1] == head


def journal_seeds():
    return [b"\n\n# from a receipt\n" + _journal()[1].note.encode()]


class _Told:
    def __init__(self, answer):
        self.answer, self.asked = answer, 0

    def send(self, *request):
        self.asked += 1
        assert self.asked < 100
        return Reply(200, {}, self.answer)


def check_status(data):
    """An archive that gives one answer to everything."""
    first_push()
    store, destination = Store(Path("pushing").absolute()), Destination("http://127.0.0.1", "x")
    channel = HttpChannel(destination)
    channel._client = _Told(data)
    audit_archive(store, channel, destination)
    Pusher(store, channel, destination).run()


def status_seeds():
    archive, upload, signer = first_push()
    checkpoint = StoreLog(Store(Path("pushing").absolute())).current.checkpoint
    cosigned = archive.key.cosign(Note.parse(upload.statement.checkpoint.encode()), 1).encode().decode()
    log = {"size": checkpoint.size, "root": checkpoint.root.hex(), "cosigned": cosigned, "has_custody": True}
    held = {"wanted": {"0" * 64: [1, 1]}, "damaged": {"1" * 64: [0, 2]}}
    return [json.dumps({"archive": str(archive.key.key), "logs": {signer.key.name: log}} | held).encode()]
