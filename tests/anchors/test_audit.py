"""A witness that lies about its log, and an owner who rewrites the store, are both caught."""

import shutil
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import pytest

from keelmark import verify
from keelmark.anchor.audit import audit, read_published
from keelmark.anchor.services import Service
from keelmark.anchor.transport import Transport
from keelmark.anchor.witness_log import HeadJournal, Seen
from keelmark.capture.example_agent import record_example
from keelmark.folders import state_path
from keelmark.proof.errors import UnreadableError
from keelmark.proof.note import Note
from keelmark.store.heads import add_head
from keelmark.store.log import StoreLog, rotate_key
from keelmark.witness.key import WitnessKey
from keelmark.witness.publishing import Publisher
from support.anchoring import anchor, member, reseal, sealed
from support.bundles import members_of
from support.cli import keelmark, keelmark_json
from support.ledgers import append, check
from support.services import Answer, fetch, foreign_witness, forward, scripted, witness_thread
from support.toy_log import fill


@pytest.fixture
def front(witness):
    """The witness's public address, behind which a test can put anything."""
    with scripted(lambda asked: forward(asked, witness.url)) as server:
        yield server


@pytest.fixture
def twin(witness, tmp_path):
    """The same key, with a history of its own from here on."""
    shutil.copytree(witness.witness.data, tmp_path / "twin")
    with witness_thread(tmp_path / "twin") as running:
        yield running


def audited(store, url, published=(), against=(), timeout=60, **options):
    addresses = [Service("witness", each) for each in against]
    return audit(store, [Service("witness", url)], Transport(timeout), list(published), addresses, **options)[0]


def outcome(report):
    return report.state, report.checks[-1].reason


def test_a_later_audit_reads_only_what_is_new(store, session, witness, front):
    fill(witness.witness, 1000)
    keelmark("anchor", "--witness", front.url)
    first = keelmark_json("audit")
    assert first["ok"] and first["audits"][0]["new_entries"] == 1001 and "this store (1 new)" in str(first)
    fill(witness.witness, 30)
    front.asked.clear()
    report = audited(store, front.url)
    assert (report.state, report.entries, report.new_entries) == ("consistent", 1031, 30)
    assert sorted(each.path for each in front.asked if "entries" in each.path) == [
        "/tile/entries/003",
        "/tile/entries/004.p/7",
    ]
    assert audited(store, front.url, full=True).new_entries == 1031


@pytest.mark.parametrize(("entries", "fault"), [(0, "rolled back"), (1, "rewritten"), (5, "rewritten")])
def test_a_rewritten_history_is_caught_and_stays_caught(entries, fault, store, session, witness, twin, front):
    anchor(store, "witness", front.url)
    if entries:
        fill(twin.witness, entries)
    front.answer = lambda asked: forward(asked, twin.url)
    for _ in range(2):
        state, reason = outcome(audited(store, front.url))
        assert state == "caught" and f"its history has been {fault}" in reason
    if entries:  # Going back to the first history does not undo having signed the second.
        front.answer = lambda asked: forward(asked, witness.url)
        assert audited(store, front.url).state == "caught"


def test_a_receipt_is_enough_when_the_journal_is_lost(store, session, twin, front):
    anchor(store, "witness", front.url)
    shutil.rmtree(state_path())
    fill(twin.witness, 3)
    front.answer = lambda asked: forward(asked, twin.url)
    done = keelmark("audit", "--witness", front.url, status=1)
    assert f"CAUGHT: the witness {front.url}" in done.stdout and "NO  receipts" in done.stdout


def test_a_split_view_is_exposed_by_a_file_or_a_second_witness(store, witness, twin, tmp_path):
    fill(witness.witness, 4)
    fill(twin.witness, 3)
    with witness_thread(tmp_path / "second") as second:
        events, places = [], [Path("heads.txt"), Service("witness", second.url)]
        for place in places * 2:
            Publisher(witness.witness, places, events.append).publish(place)
        Publisher(twin.witness, places, events.append).publish(places[1])
        assert "cosigned 4 heads of this log, which has 3" in events[-1]["error"]
        for view, expected in ((witness, "consistent"), (twin, "caught")):
            for published, against in ((read_published(places[0]), []), ([], [second.url])):
                shutil.rmtree(state_path(), ignore_errors=True)
                report = audited(store, view.url, published, against)
                assert report.state == expected and "published" in [each.name for each in report.checks]
        assert "it shows a split view" in report.checks[-1].reason
        assert "has no head of" in audited(store, second.url, against=[witness.url]).checks[-1].reason


def test_a_file_of_heads_is_read_as_people_save_it_and_cannot_frame_a_witness(store, witness):
    fill(witness.witness, 2)
    head, path = fetch(f"{witness.url}/checkpoint").body, Path("heads.txt")
    path.write_bytes(b"\xef\xbb\xbf# copied\r\n\r\n" + (head + head).replace(b"\n", b" \r\n").rstrip())
    assert [each.note.encode() for each in read_published(path)] == [head, head]
    path.write_bytes(head.replace(b"\n2\n", b"\n1\n"))
    state, reason = outcome(audited(store, witness.url, read_published(path)))
    assert state == "failed" and "is not signed by this witness" in reason
    path.write_bytes(head + b"<html>\n")
    with pytest.raises(UnreadableError, match="line 6: expected a signed head"):
        read_published(path)


@pytest.mark.parametrize(
    ("path", "lie", "reason"),
    [
        ("/checkpoint", lambda it: it._replace(body=it.body.replace(b"\n300\n", b"\n299\n")), "is not valid"),
        ("/checkpoint", lambda it: Answer(200, b"\xff garbage"), "its head is not one that its key signed"),
        ("/tile/entries/000", lambda it: it._replace(body=it.body.replace(b"\n1\n", b"\n2\n", 1)), "not the ones"),
        ("/tile/entries/000", lambda it: Answer(200, b"\xff\xffshort"), "malformed"),
        ("/tile/entries/001.p/44", lambda it: Answer(404), "it withholds tile/entries/001.p/44"),
        ("/tile/0/000", lambda it: Answer(200, it.body[:-1]), "wrong length"),
        ("/tile/1/000.p/1", lambda it: Answer(200, bytes(32)), "tiles of level 1 do not match"),
    ],
)
def test_a_false_head_or_tile_is_caught(path, lie, reason, store, witness, front):
    fill(witness.witness, 300)
    front.answer = lambda asked: (lie if asked.path == path else lambda it: it)(forward(asked, witness.url))
    state, said = outcome(audited(store, front.url))
    assert state == "caught" and reason in said


@pytest.mark.parametrize("hidden", [["/checkpoint"], ["/checkpoint", "/vkey"]])
def test_a_witness_cannot_pass_by_no_longer_serving_its_log(hidden, store, session, witness, front):
    anchor(store, "witness", front.url)
    Path("heads.txt").write_bytes(fetch(f"{witness.url}/checkpoint").body)
    front.answer = lambda asked: Answer(404) if asked.path in hidden else forward(asked, witness.url)
    shutil.rmtree(state_path())
    assert outcome(audited(store, front.url)) == (
        "failed",
        "it serves no log, though it gave this store a receipt from one",
    )
    for receipt in store.path.rglob("*.receipt"):
        receipt.unlink()
    assert audited(store, front.url).state == "consistent"
    keelmark("audit", "--witness", front.url, "--against", "heads.txt", status=2)
    assert audited(store, front.url, against=[f"{witness.url}/checkpoint"]).state == "failed"


def test_a_witness_cannot_shed_its_past_with_a_new_key(store, session, front, tmp_path):
    anchor(store, "witness", front.url)
    shutil.rmtree(state_path())
    with witness_thread(tmp_path / "new") as new:
        front.answer = lambda asked: forward(asked, new.url)
        state, reason = outcome(audited(store, front.url))
        assert state == "caught" and "it cosigned this store with another" in reason
        keelmark("audit", "--witness", front.url, "--witness-key", new.key)


def test_a_head_with_an_extension_line_stays_in_the_journal_even_after_a_torn_one(witness):
    signed = WitnessKey.load(witness.witness.data / "witness.key").sign_head
    head, journal = Note.parse(fetch(f"{witness.url}/checkpoint").body), HeadJournal(witness.key)
    journal.add([Seen(head, "torn")])
    journal.path.write_bytes(journal.path.read_bytes().rpartition(b"\n\n")[0])
    journal.add(heads := [Seen(signed(head.text + "more\n"), "an audit"), Seen(head, "a receipt")])
    assert journal.read()[0] == heads


def test_a_damaged_note_of_progress_is_not_blamed_on_the_witness(store, witness):
    fill(witness.witness, 300)
    audited(store, witness.url)
    (path,) = Path(state_path()).rglob("audit-*")
    path.write_bytes(path.read_bytes().replace(b" 256,", b" 255,"))
    report = audited(store, witness.url)
    assert (report.state, report.new_entries) == ("consistent", 300)


def test_a_witness_that_hangs_fails_the_audit_by_name(store, front):
    release = threading.Event()
    front.answer = lambda asked: release.wait(60) and Answer(200)
    report = audited(store, front.url, timeout=0.1)
    release.set()
    assert outcome(report) == ("failed", "it did not answer within 0.1 s") and front.url in report.subject


def test_a_witness_that_forgot_the_store_is_caught(store, session, witness):
    anchor(store, "witness", witness.url)
    with closing(sqlite3.connect(witness.witness.data / "witness.sqlite")) as database, database:
        database.execute("DELETE FROM witness_logs")
    assert outcome(audited(store, witness.url)) == (
        "caught",
        "it was rolled back: it cosigned size 1, and admits to 0",
    )


def test_a_witness_with_no_log_is_audited_for_its_view_of_the_store(store, session, tmp_path):
    with foreign_witness(tmp_path, [StoreLog(store).current.key]) as foreign:
        assert anchor(store, "witness", foreign.url, key=str(foreign.key)).state == "anchored"
        assert audited(store, foreign.url).state == "consistent"
        assert verify(sealed(session), key=str(foreign.key)).grade == "D4"
        rewrite(store, session)
        assert "the store's log was rewritten" in outcome(audited(store, foreign.url))[1]


def rewrite(store, session, *, keep=()):
    """The owner replaces the session and signs it afresh with the same key, leaving no trace but those in `keep`."""
    origin = StoreLog(store).current
    shutil.rmtree(session.folder)
    for name, folder in {"anchors": origin.anchors.path, "memory": Path(state_path())}.items():
        if name not in keep:
            shutil.rmtree(folder, ignore_errors=True)
    empty = origin.checkpoint._replace(size=0, root=origin.consistency(0)[0])
    for name, content in {
        "heads": b"",
        "hashes": b"",
        "checkpoint": origin.signer().sign(empty.text()).encode(),
    }.items():
        (origin.folder / name).write_bytes(content)
    append(session, "nothing happened")
    add_head(session)


@pytest.mark.parametrize("trace", ["anchors", "memory"])
def test_a_rewritten_store_fails_to_verify_while_any_trace_of_its_anchor_is_left(trace, store, session, tsa):
    anchor(store, "tsa", tsa.url)
    rewrite(store, session, keep=[trace])
    assert check(session).verdict == "tampered" and "the store's log was rewritten" in check(session).failure
    assert anchor(store, "tsa", tsa.url).state == "caught"


def test_a_change_of_key_does_not_hide_a_rewrite_from_the_audit(store, session, tsa):
    anchor(store, "tsa", tsa.url)
    rewrite(store, session, keep=["memory"])
    rotate_key(store)
    assert "the store's log was rewritten" in keelmark("audit", status=1).stdout


def test_a_store_rewritten_without_a_trace_is_caught_by_the_witness(store, session, witness):
    anchor(store, "witness", witness.url)
    original = dict(members_of(sealed(session)))
    rewrite(store, session)
    assert check(session) and "the store's log was rewritten" in outcome(audited(store, witness.url))[1]
    for added in range(2):  # At the size that the witness knows, and beyond it.
        refused = anchor(store, "witness", witness.url)
        assert refused.state == "caught" and "refuses the checkpoint as a fork" in refused.error
        append(session, *["more"] * (added + 20))
        add_head(session)
    anchors = {name: content for name, content in original.items() if name.startswith("anchors/")}
    forged = reseal(store, sealed(session), lambda members: members.update(anchors))
    assert member(anchors, "/head") and "is not what was signed" in verify(forged, key=str(witness.key)).failure


def test_a_store_replaced_under_a_new_key_is_caught(store, session, tsa, tmp_path):
    anchor(store, "tsa", tsa.url)
    shutil.rmtree(store.path)
    record_example(store, tmp_path)
    assert "it was replaced" in keelmark("audit", status=1).stdout


def test_repair_is_the_way_on_after_a_restored_backup(store, session, witness, tmp_path):
    anchor(store, "witness", witness.url)
    shutil.copytree(store.path, "backup")
    record_example(store, tmp_path)
    anchor(store, "witness", witness.url)
    shutil.rmtree(store.path)
    shutil.copytree("backup", store.path)
    assert "rolled back" in check(session).failure
    assert "a backup was restored" in keelmark("repair", "--yes").stdout
    record_example(store, tmp_path)
    assert anchor(store, "witness", witness.url).state == "anchored"
    report = audited(store, witness.url)
    assert report.state == "consistent" and "repaired" in [each.name for each in report.checks]
    assert verify(sealed(session), key=str(witness.key)).grade == "D4"


def test_a_damaged_anchor_is_named_and_costs_no_record(store, session, tsa):
    anchor(store, "tsa", tsa.url)
    [token] = StoreLog(store).current.anchors.path.glob("*.tsr")
    token.write_bytes(token.read_bytes()[:-1])
    assert "move that checkpoint's files out" in keelmark("repair", "--yes", status=1).stderr
    token.unlink()
    assert check(session).grade == "D2"


def test_an_anchor_that_the_users_own_trust_shows_to_be_damaged_is_named(store, session, witness):
    anchor(store, "witness", witness.url)
    keelmark("trust", "add", witness.key)
    [path] = StoreLog(store).current.anchors.path.glob("*.cosigned")
    sound = path.read_bytes()
    path.write_bytes(sound[:-20] + (b"B" if sound[-20:-19] == b"A" else b"A") + sound[-19:])
    assert "move that checkpoint's files out" in keelmark("seal", session.id, "-o", "b.zip", status=1).stderr
    assert "move that checkpoint's files out" in keelmark("repair", "--yes", status=1).stderr
