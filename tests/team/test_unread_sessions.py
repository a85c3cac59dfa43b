"""The archive's answers across sessions own up to those that it could not read."""

from keelmark.store.erasure.plan import ErasureTarget
from keelmark.team.archive.erasure import erase
from support.cli import eventually
from support.stories import DROP, POISON, mail, record, ticket, user
from support.team import team_thread


def test_a_session_that_is_not_indexed_or_was_erased_is_named(store, any_team):
    record(store, user("Hello."))
    record(store, ticket(POISON), mail(DROP))
    any_team.push(store)
    assert any_team.get("incidents")["unread"]["total"] == 2
    [risky] = any_team.sessions(risk="high")
    assert any_team.get("incidents")["unread"] == {"total": 0, "sessions": {}}
    erase(any_team.archive, "an admin", [risky["key"]], ErasureTarget(values=[DROP]))
    assert [each["risk_level"] for each in any_team.sessions(risk="high")] == ["unknown"]
    unread = any_team.get("search", text="collect")["unread"]
    assert unread["total"] == 1 and "erased in the team archive by an admin" in unread["sessions"][risky["key"]]
    stranger = any_team.token("viewer", "other@example.test")
    assert any_team.get("incidents", stranger)["unread"]["total"] == 0


def test_a_search_says_that_old_events_have_left_its_index(store, tmp_path):
    record(store, user("Hello."))
    with team_thread(tmp_path / "archive", search_period="1s") as team:
        team.push(store)
        team.index()
        unread = eventually(lambda: team.get("search", text="hello")["unread"]["sessions"])
        assert [*unread.values()] == ["the events from before the archive's search period"]
        assert team.get("incidents")["unread"]["total"] == 0
