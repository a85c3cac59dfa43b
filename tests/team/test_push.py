import json
import os
import random
import re
import shutil
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import keelmark as api
from keelmark.proof.errors import KeelmarkError, TamperedError
from keelmark.store.erasure.erase import erase
from keelmark.store.erasure.plan import ErasureTarget
from keelmark.store.heads import add_heads
from keelmark.store.log import StoreLog, rotate_key
from keelmark.store.repair import plan_repair, repair
from keelmark.store.store import Store
from keelmark.team.push import parts, pusher
from keelmark.team.push.client import HttpChannel, UnreachableError
from keelmark.team.push.destination import remember
from keelmark.team.push.run import push_through
from keelmark.team.upload import UploadError
from support.bundles import members_of, pack
from support.cli import keelmark, keelmark_json
from support.ledgers import append, check
from support.planted import Agent, bundle_bytes, noise, token
from support.services import Answer, scripted
from support.team import notes, team_thread


def test_a_downloaded_bundle_verifies_with_the_machines_key_and_the_push_anchored_it(any_team, store):
    agent = Agent(store).prompt("Deploy").call("cat .env", f"GITHUB_TOKEN={token()}").end_turn()
    assert any_team.push(store).records == agent.session.size()
    size, session = agent.session.size(), agent.call("ls", "cart.py").finish()
    assert any_team.push(store).records == session.size() - size
    assert (again := any_team.push(store)).records == again.heads == again.bytes == 0

    result = any_team.verified(session)
    assert (result.grade, result.signer) == ("D4", str(StoreLog(store).current.key))
    assert result.masked and not result.statements and result.records == session.size()
    assert result.sealed_by.startswith(any_team.archive.key.key.name)
    keelmark("trust", "add", any_team.archive.key.key)
    assert check(session).grade == "D4" and any_team.alerts() == []


def test_the_one_file_verifier_reads_an_archives_bundle_and_no_one_else_can_seal_one(team, store, tmp_path):
    session = Agent(store).prompt("Hello").finish()
    team.push(store)
    path, key = team.download(session.id), str(StoreLog(store).current.key)
    zipfile.ZipFile(path).extract("verify.py")
    said = subprocess.run([sys.executable, "-I", "-S", "verify.py", path, "--key", key], capture_output=True, text=True)
    assert said.returncode == 0 and "the signer's archive, which chose what is withheld" in said.stdout

    other = Store(tmp_path / "other")
    team.push(Agent(other).prompt("Hello").finish().store)
    theirs = dict(members_of(team.download(other.sessions()[0].id)))["custody.note"]
    ours = dict(members_of(path))
    renamed = ours["custody.note"].replace(key.encode(), str(StoreLog(other).current.key).encode())
    for custody, reason in ((None, "no signature by keelmark/"), (theirs, "by another key"), (renamed, "no signature")):
        members = [(name, each) for name, each in (ours | {"custody.note": custody}).items() if each]
        result = api.verify(pack(tmp_path / "forged.zip", members), key=key)
        assert result.verdict == "tampered" and reason in result.failure


def test_secrets_stay_on_the_machine_unless_asked_for(team, store, tmp_path):
    Agent(store).prompt("Deploy").call("cat .env", f"GITHUB_TOKEN={token()}").finish()
    team.push(store)
    assert b"GITHUB_TOKEN=****" in team.stored_records() and token().encode() not in team.stored_records()

    session = Agent(Store(tmp_path / "open")).prompt("Deploy").call("cat .env", f"GITHUB_TOKEN={token(1)}").finish()
    team.push(session.store, include_secrets=True)
    assert token(1).encode() in bundle_bytes(team.download(session.id, secrets=1))
    assert token(1).encode() not in bundle_bytes(team.download(session.id)) and team.verified(session).grade == "D4"
    assert team.hits(token(1)) == [] and team.hits("GITHUB_TOKEN")


def test_a_secret_that_is_recognised_after_it_was_pushed_is_hidden_from_then_on(team, store):
    password = noise(20)
    agent = Agent(store).prompt(f"Try {password} please").end_turn()
    team.push(store)
    assert team.hits(password)
    session = agent.call("cat .env", f"DB_PASSWORD={password}").finish()
    team.push(store)
    assert team.verified(session).statements and password.encode() not in bundle_bytes(team.download(session.id))
    assert team.hits(password) == [] and team.hits("please") and team.alerts() == ["masked"]
    assert password.encode() in bundle_bytes(team.download(session.id, secrets=1))


def test_a_push_sends_only_what_is_new(team, store):
    session = notes(store, "long", 3000)
    first = team.push(store)
    notes(store, "long", 2, 3000)
    assert (second := team.push(store)).records == 2 and second.bytes < 700 < first.bytes / 100
    assert team.verified(session).records == 3002


@pytest.mark.parametrize("lose_answers", [False, True])
def test_a_push_that_is_cut_off_after_every_upload_goes_on_where_it_stopped(team, store, monkeypatch, lose_answers):
    monkeypatch.setattr(parts, "PART_BYTES", 2000)
    monkeypatch.setattr(pusher, "UPLOAD_BYTES", 5000)
    monkeypatch.setattr(pusher, "MAX_HEADS", 3)
    sessions = [notes(store, f"s{n % 3}", 10) for n in range(8)][:3]

    class Flaky(HttpChannel):
        sent = 0

        def send(self, upload):
            if self.sent and not lose_answers:
                raise UnreachableError("cut")
            self.sent, status = 1, super().send(upload)
            if lose_answers:
                raise UnreachableError("cut")
            return status

    attempts = 0
    while attempts := attempts + 1:
        try:
            push_through(store, Flaky(team.destination()), team.destination())
            break
        except UnreachableError:
            assert attempts < 50
    assert attempts > 5 and team.stored_records().count(b"\n") == 80
    assert [team.verified(each).records for each in sessions] == [30, 30, 20] and team.alerts() == []


def restore(store, backup):
    """Puts a copy of the backup in the store's place. What was there becomes the folder `replaced`."""
    copy = shutil.copytree(backup, "restoring")
    shutil.rmtree("replaced", ignore_errors=True)
    store.path.rename("replaced")
    os.rename(copy, store.path)
    return store


@pytest.mark.parametrize(("grown", "reason"), [(0, "shortened"), (1, "rewritten"), (2, "rewritten")])
def test_a_restored_backup_is_refused_with_an_alert_until_it_is_repaired(team, store, tmp_path, grown, reason):
    session, calm = notes(store, "s", 3), notes(store, "calm", 2)
    shutil.copytree(store.path, tmp_path / "backup")
    notes(store, "s", 4, 100)
    team.push(store)
    restored, latest_key = restore(store, tmp_path / "backup"), str(StoreLog(Store("replaced")).current.key)
    for _ in range(grown):
        notes(restored, "s", 4, 200)
    for _ in range(2):
        with pytest.raises(TamperedError, match=f"the history was {reason}.*repair --restored-backup"):
            team.push(restored)
    (alert,) = team.get("alerts")
    assert alert["kind"] == "rewritten" and alert["evidence"] == StoreLog(restored).current.note.encode().decode()
    assert team.verified(session).records == 7

    repair(restored, plan_repair(restored, restored_backup=True))
    assert not team.push(restored).problems and team.alerts() == ["repaired", "rewritten"]
    keys = {"before a repair" in each["labels"]: each["key"] for each in team.sessions() if each["id"] == "s"}
    assert api.verify(team.download(keys[True]), key=latest_key).records == 7
    assert team.verified(restored.session("s"), keys[False]).records == 3 + 4 * grown
    assert team.verified(restored.session(calm.id)) and len(team.get("machines")) == 1
    notes(restore(store, "replaced"), "s", 1)
    with pytest.raises(TamperedError, match="has since handed over to another key"):
        team.push(store)


def test_a_backup_from_before_a_change_of_key_can_be_repaired_and_pushed(team, store, tmp_path):
    team.push(notes(store, "s", 1).store)
    shutil.copytree(store.path, tmp_path / "backup")
    rotate_key(store)
    team.push(notes(store, "s", 1).store)
    restored = restore(store, tmp_path / "backup")
    session = notes(restored, "s", 2)
    repair(restored, plan_repair(restored, restored_backup=True))
    assert not team.push(restored).problems and team.alerts() == ["repaired", "rewritten"]
    assert sorted(each["records"] for each in team.sessions()) == [2, session.size()]


def test_a_store_is_bound_to_the_token_that_first_pushed_it(team, store):
    session, other = notes(store, "s", 1), team.token("writer", "sam@example.test")
    team.push(store)
    rotate_key(store)
    notes(store, "s", 1)
    with pytest.raises(UploadError, match="bound to the token that first pushed it"):
        team.push(store, other)
    assert team.alerts() == ["wrong_token"]
    team.post("machines/bind", machine=team.get("machines")[0]["id"], token=other)
    team.push(store, other)
    assert team.verified(session).records == 2 and team.get("machines")[0]["owner"] == "sam@example.test"


@pytest.mark.parametrize("pushed_first", [True, False])
def test_key_rotation_raises_no_alert_and_every_key_verifies_every_bundle(team, store, pushed_first):
    old = Agent(store).prompt("Deploy").call("cat .env", f"GITHUB_TOKEN={token()}").finish()
    first_key = str(StoreLog(store).current.key)
    if pushed_first:
        team.push(store)
    for _ in range(2):
        growing = notes(store, "growing", 2)
        rotate_key(store)
    notes(store, "growing", 1)
    assert not team.push(store).problems and team.alerts() == [] and len(team.get("machines")) == 1
    assert team.verified(old).grade == "D4" and team.verified(growing).records == 5
    assert api.verify(team.download(old.id), key=first_key) and team.stored_records().count(b"\n") == old.size() + 5


def test_erasing_on_the_machine_neither_stops_pushing_nor_reaches_the_archive(team, store):
    pushed = Agent(store).prompt("Write to dana@customer.example").finish()
    team.push(store)
    unpushed = Agent(store).prompt("Write to lee@customer.example").finish()
    erase(pushed, ErasureTarget())
    erase(unpushed, ErasureTarget(values=["lee@customer.example"]))
    assert not team.push(store).problems and team.alerts() == []
    assert team.verified(pushed).withheld == {} and team.hits("dana")
    assert set(team.verified(unpushed).withheld.values()) == {"erased"} and b"lee@" not in team.stored_records()


@pytest.mark.parametrize("has_late_secret", [False, True])
def test_erasing_a_value_beside_a_secret_raises_an_alert_only_if_a_pushed_secret_goes_too(team, store, has_late_secret):
    password = noise(20)
    agent = Agent(store).prompt(f"Mail dana@customer.example GITHUB_TOKEN={token()} and try {password}").end_turn()
    team.push(store)
    if has_late_secret:
        agent.call("cat .env", f"DB_PASSWORD={password}").end_turn()
    erase(agent.session, ErasureTarget(values=["dana@customer.example"]))
    assert not team.push(store).problems and team.verified(agent.session)
    assert team.alerts() == ["masked"] * has_late_secret
    assert bool(team.hits(password)) == bool(team.hits("dana")) == (not has_late_secret)
    assert token().encode() not in team.stored_records()


def test_no_order_of_honest_steps_beside_a_running_push_stops_it_or_raises_an_alert(team, store):
    chance, agents, finished = random.Random(7), [Agent(store) for _ in range(3)], threading.Event()
    steps = [
        lambda agent: agent.call("env", f"GITHUB_TOKEN={token(chance.random())}").end_turn(),
        lambda agent: agent.prompt("Write to dana@customer.example").end_turn(),
        lambda agent: agent.call("sleep 1", "No head follows this yet"),
        lambda agent: erase(agent.session, ErasureTarget(values=["dana@customer.example"])),
        lambda agent: erase(agent.session, ErasureTarget()),
        lambda agent: rotate_key(store),
    ]

    def keep_pushing():
        while not finished.is_set():
            assert not team.push(store).problems

    team.token("writer")
    with ThreadPoolExecutor() as pool:
        pushing = pool.submit(keep_pushing)
        try:
            for _ in range(30):
                chance.choice(steps)(chance.choice(agents))
        finally:
            finished.set()
        pushing.result()
    assert not team.push(store).problems and team.alerts() == []
    assert [team.verified(each.session).records for each in agents] == [each.session.size() for each in agents]
    assert not re.search(rb"ghp_\w", team.stored_records())


def edit_record(session):
    path = session.folder / "ledger.jsonl"
    path.write_bytes(path.read_bytes().replace(b'{"n":5}', b'{"n":6}').replace(b'{"n": 5}', b'{"n": 6}'))


def strip_record(session):
    lines = list(session.lines())
    lines[5] = lines[5].partition(b',"salt"')[0] + b',"withheld":"erased"}\n'
    (session.folder / "ledger.jsonl").write_bytes(b"".join(lines))


def cut_records(session):
    (session.folder / "ledger.jsonl").write_bytes(b"".join(list(session.lines())[:5]))


def replace_records(session):
    cut_records(session)
    append(session, *["other"] * 3)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (edit_record, "record 5: its content does not match its digest"),
        (strip_record, "record 5: its content was taken out, and no signed erasure allows that"),
        (cut_records, "record 5: it is missing"),
        (replace_records, "is not what was signed"),
        (lambda session: shutil.rmtree(session.folder), "the session's folder is gone"),
    ],
)
def test_a_damaged_session_is_reported_and_holds_up_no_other(team, store, damage, reason):
    notes(store, "s", 3)
    team.push(store)
    session, sound = notes(store, "s", 5, 3), notes(store, "sound", 2)
    damage(session)
    for _ in range(2):
        pushed = team.push(store)
        assert pushed.is_damaged and reason in "".join(pushed.problems.values())
    assert team.alerts() == ["damaged"] and team.verified(sound) and team.verified(session).records == 3

    repair(store, plan_repair(store))
    notes(store, "s", 1, 50)
    assert not team.push(store).problems and "rewritten" not in team.alerts()
    (newest,) = (each for each in team.sessions() if each["id"] == "s" and "before a repair" not in each["labels"])
    assert team.verified(session, newest["key"]).records == session.size()


def test_a_session_that_is_deleted_and_written_off_before_any_push_raises_an_alert(team, store):
    team.push(notes(store, "calm", 1).store)
    shutil.rmtree(notes(store, "s", 3).folder)
    repair(store, plan_repair(store))
    assert not team.push(store).problems
    assert "wrote off 3 signed records that never reached the archive" in team.get("alerts")[0]["reason"]


def test_pushing_goes_on_after_a_repair_of_the_log(team, store):
    session = notes(store, "s", 3)
    team.push(store)
    notes(store, "s", 1)
    (store.path / "log" / "1" / "heads").unlink()
    repair(store, plan_repair(store))
    assert not team.push(store).problems and team.alerts() == ["repaired"] and len(team.get("machines")) == 1
    (newest,) = (each for each in team.sessions() if "before a repair" not in each["labels"])
    assert team.verified(session, newest["key"]).records == 4


def test_any_session_id_can_be_pushed_and_listed(any_team, store):
    names = ["Ünï/../code", "nul\0byte", "lone\ud800", "'; DROP TABLE sessions; --"]
    for name in names:
        append(store.session(name), {"text": name})
    add_heads(store, store.sessions())
    assert not any_team.push(store, name="<b>\0laptop").problems
    listed = any_team.sessions()
    assert {each["id"] for each in listed} == {each.id for each in store.sessions()}
    assert all(any_team.verified(store.session(each["id"]), each["key"]) for each in listed)


def test_an_archive_that_forgets_what_it_cosigned_is_caught_by_the_audit_and_by_the_next_push(store, tmp_path):
    session = notes(store, "s", 1)
    with team_thread(tmp_path / "archive") as team:
        team.push(store)
        shutil.copytree(team.data, tmp_path / "backup")
        team.push(notes(store, "s", 1).store)
        remember(store, destination := team.destination(key=str(team.archive.key.key)))
        assert [each["state"] for each in keelmark_json("audit")["audits"]] == ["consistent"] * 2
    with team_thread(tmp_path / "backup") as restored:
        remember(store, replace(destination, url=restored.url))
        assert "it cosigned 2 heads, and now admits to 1" in keelmark("audit", status=1).stdout
        assert "the archive was rolled back" in keelmark("push").stderr
        assert restored.verified(session).records == 2
        assert "rolled back" in keelmark("status", status=None).stdout


def test_an_archive_that_never_stops_asking_or_answers_nonsense_ends_the_push_with_the_reason(team, store):
    notes(store, "s", 1)
    status = {"archive": str(team.archive.key.key), "logs": {}, "wanted": {}, "damaged": {}}
    for change, reason in ({}, "asks again"), ({"wanted": {"0" * 64: ["x"]}}, "not an archive's answer"):
        answer = Answer(200, json.dumps(status | change).encode())
        with scripted(lambda asked, answer=answer: answer) as server, pytest.raises(UnreachableError, match=reason):
            team.push(store, url=server.url)


def test_another_archive_at_the_same_address_gets_nothing(team, store):
    notes(store, "s", 1)
    with pytest.raises(KeelmarkError, match="nothing was sent"):
        team.push(store, key=str(team.archive.key.log_key))
    assert team.get("machines") == []


@pytest.mark.parametrize(
    ("arguments", "given", "reason"),
    [
        ([], "x", "has no archive yet"),
        (["--to", "{url}"], "", "needs a token in KEELMARK_TOKEN"),
        (["--to", "archive"], "x", "must be an http:// or https:// URL"),
    ],
)
def test_a_wrong_command_says_what_to_do(team, store, arguments, given, reason):
    arguments = [each.format(url=team.url) for each in arguments]
    notes(store, "s", 1)
    assert reason in keelmark("push", *arguments, status=2, env={**os.environ, "KEELMARK_TOKEN": given}).stderr


def test_plain_http_to_another_machine_is_refused_before_anything_is_sent(team):
    with pytest.raises(KeelmarkError, match="unencrypted"):
        team.destination(url="http://archive.invalid").check()


def test_push_needs_no_extra_and_the_archive_names_the_one_that_it_needs(team, store):
    notes(store, "s", 1)
    bare = "import sys; sys.modules.update(dict.fromkeys(sys.argv.pop(1).split()))"
    bare += "; from keelmark.cli.main import main; main()"
    argv = [sys.executable, "-c", bare, "alembic authlib boto3 joserfc psycopg sqlalchemy"]
    options = {"env": {**os.environ, "KEELMARK_TOKEN": team.token("writer")}, "capture_output": True, "text": True}
    assert json.loads(subprocess.run([*argv, "push", "--to", team.url, "--once", "--json"], **options).stdout)[
        "records"
    ]
    refused = subprocess.run([*argv, "team", "serve", "--data", "other"], **options)
    assert refused.returncode == 2 and "pip install 'keelmark[team]'" in refused.stderr
    assert not any(each["name"] == "push" for each in keelmark_json("status", status=None)["checks"])
