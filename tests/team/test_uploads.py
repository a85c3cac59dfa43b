"""What the archive does with uploads that no honest `keelmark push` would send."""

import json
import random
import shutil
import socket
from contextlib import ExitStack
from hashlib import sha256
from urllib.parse import urlsplit

import pytest

from keelmark.proof.line import build_header, build_stamp
from keelmark.proof.note import Note
from keelmark.store.log import StoreLog
from keelmark.store.origin import Signer
from keelmark.store.place import PLACE_FILE
from keelmark.store.store import Store, now
from keelmark.team.push.client import HttpChannel, UnreachableError
from keelmark.team.push.run import push_through
from keelmark.team.server import pushes
from keelmark.team.upload import MAX_UPLOAD_BYTES, PUSH_PATH, Upload, digest_of, join_sections, pack, unpack, zstd
from support.cli import eventually
from support.team import notes


def intercept(team, store):
    """The upload that a push would send first."""

    class Intercepting(HttpChannel):
        def send(self, upload):
            raise UnreachableError(upload)

    with pytest.raises(UnreachableError) as caught:
        push_through(store, Intercepting(team.destination()), team.destination())
    return caught.value.args[0]


def send(team, body):
    answer = team.ask("POST", PUSH_PATH, team.token("writer"), content=body)
    return answer.status_code, answer.json().get("error", "")


def signed(upload, signer, **changes):
    statement = upload.statement._replace(**changes)
    return upload._replace(statement=statement, note=signer.sign(statement.text()))


def with_frame(upload, signer, frame):
    part = upload.statement.parts[0]._replace(sha256=digest_of(frame))
    return signed(upload._replace(frames=[frame]), signer, parts=[part])


def test_forged_uploads_are_refused_with_the_reason_and_leave_nothing_behind(team, store):
    session = notes(store, "s", 4)
    upload, signer, stranger = intercept(team, store), StoreLog(store).current.signer(), Signer()
    lines, (part,) = unpack(upload.frames[0]).splitlines(keepends=True), upload.statement.parts
    wrong_signature = dict(zip(upload.note.signatures, stranger.sign(upload.note.text).signatures.values()))
    other_heads = upload.heads.replace(b"0004 ", b"0003 ")
    their_checkpoint = stranger.sign(Note.parse(upload.statement.checkpoint.encode()).text).encode().decode()
    bare = upload.statement._replace(parts=[], heads=digest_of(b""))
    cases = [
        (upload._replace(note=Note(upload.note.text, wrong_signature)), 422, "its signature is not valid"),
        (upload._replace(note=Note(upload.note.text, {})), 422, "it is not signed"),
        (Upload(bare, Note(bare.text(), {})), 422, "it is not signed, and has no heads"),
        (upload._replace(frames=[pack(lines[::-1])]), 422, "do not match their digests"),
        (signed(upload._replace(heads=other_heads), signer, heads=digest_of(other_heads)), 422, "heads are not those"),
        (signed(upload, signer, checkpoint=their_checkpoint), 422, "checkpoint is not signed by the log's key"),
        (signed(upload, signer, archive="another"), 400, "made for another archive"),
        (signed(upload, signer, custody=""), 400, "must come with its custody note"),
        (signed(upload, signer, start=1), 409, "has 0 heads of this log"),
        (signed(upload, signer, parts=[part._replace(session="other")]), 409, "no head in the archive covers"),
        (signed(upload, signer, parts=[part._replace(masked=[(0, 1, "")])]), 400, "is not a copy of that record"),
        (signed(upload, signer, parts=[part._replace(start=-1)]), 400, "a part of it is not described"),
        (signed(upload, signer, parts=[part._replace(end=10**30)]), 413, "at most 500,000 records"),
        (with_frame(upload, signer, pack(lines[::-1])), 422, "record 0: it is missing or out of order"),
        (with_frame(upload, signer, pack(lines[:3])), 422, "as many lines as its statement says"),
        (with_frame(upload, signer, pack([e.replace(b": 2}", b": 9}") for e in lines])), 422, "match its digest"),
        (
            with_frame(upload, signer, pack([*lines[:3], lines[3].replace(b"note", b"evil")])),
            422,
            "not what was signed",
        ),
        (with_frame(upload, signer, b"not zstd"), 400, "not in a sound zstd frame"),
        (with_frame(upload, signer, upload.frames[0] * 2), 400, "not in one zstd frame"),
        (with_frame(upload, signer, zstd.compress(bytes(MAX_UPLOAD_BYTES + 1), 1)), 413, "at most 160 MiB of records"),
    ]
    for forged, status, reason in cases:
        found = send(team, join_sections(forged.sections()))
        assert found[0] == status and reason in found[1], (reason, found)
    assert team.get("machines") == [] and team.alerts() == ["damaged", "forged"]

    body = join_sections(upload.sections())
    assert [send(team, body)[0] for _ in range(2)] == [200, 409]
    assert team.verified(session).records == 4 and team.stored_records() == b"".join(lines)


def test_an_upload_that_loses_a_race_is_not_acknowledged_even_by_storage_that_takes_both(team, store):
    team.push(notes(store, "s", 1).store)
    rival = Store(shutil.copytree(store.path, "rival", ignore=shutil.ignore_patterns(PLACE_FILE)))
    bodies = [join_sections(intercept(team, notes(each, "s", 1).store).sections()) for each in (store, rival)]

    def let_the_rival_in_first(name, data, **lock):
        del team.archive.objects.create
        assert send(team, bodies[1])[0] == 200
        return team.archive.objects.revise(name, data, hold=False)

    team.archive.objects.create = let_the_rival_in_first
    assert send(team, bodies[0])[0] == 409


def test_one_tokens_stalled_uploads_leave_room_for_the_others(team, store, monkeypatch):
    monkeypatch.setattr(pushes, "MAX_UPLOAD_BYTES", 10_000)
    front = f"POST {PUSH_PATH} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {team.token('writer')}\r\n"

    def is_busy():
        # If the small upload gets in first, the stalled one is the one refused. So each try stalls another.
        stalled = connections.enter_context(socket.create_connection(("127.0.0.1", urlsplit(team.url).port), 30))
        stalled.sendall(f"{front}Content-Length: 9999\r\n\r\n".encode() + bytes(9000))
        return send(team, bytes(2000))[0] == 503

    with ExitStack() as connections:
        eventually(is_busy)
        assert team.push(notes(store, "s", 1).store, team.token("writer", "sam@example.test")).records == 1


def test_a_signed_record_that_no_verifier_could_read_is_refused(team, store):
    session, body = store.session("s"), b',"salt":"%b","json":1,"json":2}' % (b"0" * 32)
    header = build_header(
        0, build_stamp(now(), "test", "note"), session.hash.hex().encode(), sha256(body).hexdigest().encode()
    )
    session.folder.mkdir(parents=True)
    (session.folder / "ledger.jsonl").write_bytes(header + body + b"\n")
    assert "does not follow the record grammar" in team.push(store).problems["s"] and team.sessions() == []


def test_no_change_to_the_bytes_of_an_upload_is_accepted(team, store):
    notes(store, "s", 3)
    body, chance = join_sections(intercept(team, store).sections()), random.Random(1)
    for at in chance.sample(range(len(body)), 60):
        flipped = body[:at] + bytes([body[at] ^ 1 << chance.randrange(8)]) + body[at + 1 :]
        for changed in (flipped, body[:at]):
            status, reason = send(team, changed)
            assert status in (400, 413, 422) and reason
    assert team.get("machines") == []


def test_a_field_of_the_wrong_kind_is_refused_though_it_is_signed(team, store):
    notes(store, "s", 3)
    upload, signer = intercept(team, store), StoreLog(store).current.signer()
    fields = json.loads(upload.note.text.partition("\n")[2])
    changes = [{name: value} for name in fields for value in (None, [[]], {"a": 1}, "\0")]
    changes += [{"parts": [fields["parts"][0] | {name: value}]} for name in fields["parts"][0] for value in (None, [1])]
    for change in [*changes, {"start": 1 << 70}, {"handover": "x"}, {"consistency": ["x"]}]:
        note = signer.sign(f"keelmark push v1\n{json.dumps(fields | change)}\n")
        assert send(team, join_sections(upload._replace(note=note).sections()))[0] in (400, 409, 422), change
    newer = signer.sign(upload.note.text.replace("v1", "v2", 1))
    assert "needs a newer keelmark" in send(team, join_sections(upload._replace(note=newer).sections()))[1]


@pytest.mark.parametrize(
    ("role", "status", "reason"), [("writer", b"413", b"larger than"), ("viewer", b"403", b"role")]
)
def test_an_oversized_or_unauthorised_upload_is_refused_before_it_is_sent(team, role, status, reason):
    with socket.create_connection(("127.0.0.1", urlsplit(team.url).port), 30) as connection:
        front = (
            f"POST {PUSH_PATH} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {team.token(role)}\r\nConnection: close\r\n"
        )
        connection.sendall(f"{front}Content-Length: {MAX_UPLOAD_BYTES + 1}\r\n\r\n".encode())
        answer = connection.makefile("rb").read()
    assert answer.split()[1] == status and reason in answer
