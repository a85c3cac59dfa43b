"""Whose sessions are whose, when a machine changes hands."""

import shutil
from contextlib import closing

import pytest

from keelmark.store.repair import plan_repair, repair
from keelmark.store.store import Store
from keelmark.team.archive.inspection import rebuild
from keelmark.team.archive.opening import open_archive
from keelmark.team.archive.settings import Settings
from support.cli import keelmark, keelmark_json
from support.planted import Agent
from support.stories import DROP, POISON, call, mail, record, ticket, user
from support.team import OWNER as JO
from support.team import notes, team_thread

SAM, AL = "sam@example.test", "al@example.test"


def hand_over(team, store):
    """Returns the ids of Jo's session, and of Sam's later one on the same machine."""
    old = Agent(store).prompt("Find the walnut").finish()
    team.push(store, name="laptop")
    team.post("machines/bind", machine="laptop", token=team.token("writer", SAM))
    new = Agent(store).prompt("Crack the walnut").finish()
    team.push(store, team.token("writer", SAM), name="laptop")
    return old.id, new.id


def readable_by(team, person):
    """It must be the same by every route."""
    token, everything = team.token("viewer", person), {each["key"]: each["id"] for each in team.sessions()}
    listed = {each["key"] for each in team.sessions(token)}
    assert {hit["session"] for hit in team.hits("walnut", token)} == listed
    assert {each["key"] for each in team.sessions(text=person)} == listed
    assert {each["key"] for each in team.sessions(owner=person)} == listed
    for machine in team.get("machines"):
        assert {each["key"] for each in team.sessions(token, machine=machine["id"])} <= listed
    for other in {JO, SAM, AL} - {person}:
        assert team.sessions(token, owner=other) == team.sessions(token, text=other) == []
    for key in everything:
        for path in "/api/session/state", "/api/session/bundle":
            assert team.ask("GET", path, token, params={"key": key}).status_code == (200 if key in listed else 404)
    return {everything[key] for key in listed}


def test_past_sessions_stay_with_their_owner_when_the_machine_moves(any_team, store):
    old, new = hand_over(any_team, store)
    assert (readable_by(any_team, JO), readable_by(any_team, SAM)) == ({old}, {new})
    people = {each["name"]: (each["machines"], each["sessions"]) for each in any_team.get("people")}
    assert people == {JO: (0, 1), SAM: (1, 1)}


@pytest.mark.parametrize("event", ["resumed", "restored", "key lost", "copied"])
def test_a_past_session_that_is_pushed_again_under_the_new_token_is_still_not_its_owners(team, store, event):
    old, new = hand_over(team, store)
    if event == "copied":
        store = Store(shutil.copytree(store.path, "copy"))
    notes(store, old, 1)
    if event == "key lost":
        (store.path / "log" / "1" / "key").unlink()
    if event == "restored":
        shutil.rmtree(store.path / "log" / "1" / "anchors")
    repair(store, plan_repair(store, restored_backup=event == "restored"))
    assert team.push(store, team.token("writer", SAM)).records
    assert (readable_by(team, JO), readable_by(team, SAM)) == ({old}, {new})


def test_an_admins_correction_takes_only_what_it_names_and_outlasts_a_rebuild(store, tmp_path):
    with team_thread(data := tmp_path / "archive") as team:
        old, new = hand_over(team, store)
        order = {"owner": AL.upper(), "machine": "laptop", "from": SAM}
        assert team.post("sessions/owner", dry_run=True, **order)["from"] == {SAM: 1} and not readable_by(team, AL)
        assert team.ask("POST", "/api/sessions/owner", team.token("viewer", AL), json=order).status_code == 403
        assert "either one session or one machine" in team.post("sessions/owner", 400, owner=AL)["error"]
        team.post("sessions/owner", **order)
        later = Agent(store).prompt("Eat the walnut").finish().id
        team.push(store, team.token("writer", SAM))
        assert [readable_by(team, each) for each in (JO, SAM, AL)] == [{old}, {later}, {new}]

        assert "--yes" in keelmark("team", "owner", SAM, "--session", old, "--data", data, status=2).stderr
        assert keelmark_json("team", "owner", SAM, "--session", old, "--yes", "--data", data)["from"] == {JO: 1}
        assert [each["owner"] for each in team.get("ledger") if each["kind"] == "owner"] == [SAM, AL]
    for path in data.glob("catalogue.sqlite*"):
        path.unlink()
    with closing(open_archive(Settings.load(data), rebuilding=True)) as archive:
        rebuild(archive, "a test")
    with team_thread(data) as team:
        assert [readable_by(team, each) for each in (JO, SAM, AL)] == [set(), {old, later}, {new}]


def test_a_finding_quotes_no_session_of_another_owner(team, store):
    note = f"Statements: {DROP}"
    wrote = record(
        store, user("Take notes."), ticket(POISON), call("write_file", {"path": "notes.md", "content": note})
    )
    read = record(store, user("Send the statement."), call("read_file", {"path": "notes.md"}, note), mail(DROP))
    team.push(store)

    def is_quoted(person):
        found = team.get("incidents", team.token("viewer", person))["items"]
        return wrote.id in str([each for each in found if each["session"] == key])

    key = next(each["key"] for each in team.sessions() if each["id"] == read.id)
    assert is_quoted(JO)
    team.post("sessions/owner", owner=SAM, session=read.id)
    assert not is_quoted(SAM) and team.sessions() and not is_quoted(SAM)
    team.post("sessions/owner", owner=SAM, session=wrote.id)
    assert team.sessions() and is_quoted(SAM)
