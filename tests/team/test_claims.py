"""Only the holder of a store's key can claim it in an archive."""

import pytest

import keelmark as api
from keelmark.proof.checkpoint import Checkpoint
from keelmark.proof.merkle import EMPTY_ROOT
from keelmark.proof.note import Note
from keelmark.proof.statements import Custody, Handover
from keelmark.store.log import ROTATION, StoreLog, rotate_key
from keelmark.store.origin import Signer
from keelmark.store.repair import plan_repair, repair
from keelmark.store.store import now
from keelmark.team.archive import logs
from keelmark.team.push import pusher
from keelmark.team.push.client import HttpChannel, UnreachableError
from keelmark.team.push.run import push_through
from keelmark.team.upload import Statement, Upload, UploadError, digest_of
from support.team import OWNER, notes, team_thread


def send(team, token, upload):
    return HttpChannel(team.destination(token)).send(upload)


def public_heads(team, origin, **more):
    """All of this is in a bundle that was sealed with its log."""
    heads = b"".join(origin.entries())
    fields = {"checkpoint": origin.note.encode().decode(), "handover": origin.handover_note.decode(), **more}
    statement = Statement(origin.key, str(team.archive.key.key), heads=digest_of(heads), **fields)
    return Upload(statement, Note(statement.text(), {}), heads)


def claim_of_a_lost_key(team, origin):
    new = Signer()
    handover = new.sign(Handover(origin.key, new.key, now(), ROTATION, origin.note.text, {}).text())
    checkpoint = new.sign(Checkpoint(new.key.name, 0, EMPTY_ROOT).text())
    fields = {"checkpoint": checkpoint.encode().decode(), "handover": handover.encode().decode()}
    statement = Statement(new.key, str(team.archive.key.key), heads=digest_of(b""), **fields)
    return Upload(statement, new.sign(statement.text()))


def assert_is_the_holders(team, store):
    session = notes(store, "s", 1)
    assert not team.push(store).problems and team.verified(session).records == session.size()
    assert [each["owner"] for each in team.sessions()] == [OWNER]


@pytest.mark.parametrize("owner", [OWNER, "al@example.test"], ids=["same token", "another token"])
@pytest.mark.parametrize("rotations", [0, 1])
def test_public_heads_and_notes_claim_nothing(team, store, rotations, owner):
    notes(store, "s", 2)
    for _ in range(rotations):
        notes(rotate_key(store).store, "s", 1)
    log, token = StoreLog(store), team.token("writer", owner)
    custody = log.current.signer().sign(Custody(log.current.key, team.archive.key.log_key).text()).encode().decode()
    for origin in log.origins:
        held = send(team, token, public_heads(team, origin, custody=custody)).logs[origin.key.name]
        assert held.size == origin.checkpoint.size and not held.cosigned
    assert team.get("machines") == []
    send(team, token, claim_of_a_lost_key(team, log.current))
    assert_is_the_holders(team, store)
    assert team.alerts() == [] and [each["follows"] for each in team.get("machines")] == ["", ""]


def test_saying_that_a_key_was_lost_takes_nothing_from_its_holder(team, store):
    team.push(notes(store, "s", 2).store)
    claim = claim_of_a_lost_key(team, StoreLog(store).current)
    with pytest.raises(UploadError, match="bound to the token that first pushed it"):
        send(team, team.token("writer", "al@example.test"), claim)
    send(team, team.token("writer"), claim)
    assert_is_the_holders(team, store)
    assert team.alerts() == ["repaired", "wrong_token"] and len(team.get("machines")) == 2


def test_a_store_that_has_lost_its_key_goes_on_as_another_machine_and_sends_nothing_twice(team, store):
    pushed = notes(store, "pushed", 3)
    team.push(store)
    (first,), unpushed = team.get("machines"), notes(store, "unpushed", 2)
    (store.path / "log" / "1" / "key").unlink()
    repair(store, plan_repair(store))
    assert team.push(store).records == 2 and team.verified(unpushed) and team.alerts() == ["repaired"]
    assert api.verify(team.download(pushed.id), key=first["key"])
    assert sorted(each["follows"] for each in team.get("machines")) == ["", first["id"]]


def test_an_upload_is_of_no_use_to_another_token_or_another_archive(team, store, tmp_path):
    class Overheard(HttpChannel):
        def send(self, upload):
            raise UnreachableError(upload)

    notes(store, "s", 2)
    with pytest.raises(UnreachableError) as caught:
        push_through(store, Overheard(team.destination()), team.destination())
    (upload,) = caught.value.args
    with pytest.raises(UploadError, match="made for another token"):
        send(team, team.token("writer", "al@example.test"), upload)
    with team_thread(tmp_path / "other") as other, pytest.raises(UploadError, match="made for another archive"):
        send(other, other.token("writer"), upload)
    assert_is_the_holders(team, store)
    assert team.alerts() == ["wrong_token"]


def test_retired_keys_heads_wait_through_cut_off_pushes_and_are_then_taken(any_team, store, monkeypatch):
    monkeypatch.setattr(pusher, "MAX_HEADS", 2)
    monkeypatch.setattr(pusher, "marked_for", lambda checkpoint, token: checkpoint)  # As older machines push.

    class CutOff(HttpChannel):
        def send(self, upload):
            super().send(upload)
            raise UnreachableError("cut")

    for _ in range(2):
        for _ in range(3):
            session = notes(store, "s", 1)
        rotate_key(store)
    for _ in range(4):
        with pytest.raises(UnreachableError, match="cut"):
            push_through(store, CutOff(any_team.destination()), any_team.destination())
    assert any_team.get("machines") == []
    assert any_team.push(store).heads == 1 and any_team.alerts() == [] and len(any_team.get("machines")) == 1
    assert api.verify(any_team.download(session.id), key=str(StoreLog(store).origins[0].key)).records == 6


def test_only_so_much_can_wait_for_one_token(team, store, monkeypatch):
    monkeypatch.setattr(logs, "MAX_UPLOAD_BYTES", 100)
    with pytest.raises(UploadError, match="of retired keys' heads waiting"):
        send(team, team.token("writer"), public_heads(team, StoreLog(notes(store, "s", 1).store).current))
