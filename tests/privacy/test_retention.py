"""Retention periods and holds in a store, with clocks that are right and wrong."""

import json
import random
import shutil

import pytest

import keelmark as api
from keelmark.proof.line import encode_payload
from keelmark.store.clock import CLOCK_FILE, ClockTime, ages_of
from keelmark.store.erasure import ages
from keelmark.store.erasure.ages import StoreAges, note_time
from keelmark.store.erasure.erase import Eraser, due_to_expire, enforce, erase, uncounted_time
from keelmark.store.erasure.plan import ErasureTarget
from keelmark.store.erasure.policy import BlockedError, RetentionPolicy, place_hold, set_retention
from keelmark.store.heads import add_head
from keelmark.store.log import rotate_key
from support.cli import eventually, keelmark, keelmark_json
from support.clocks import DAY, YEAR, Clocks
from support.ledgers import append, check
from support.planted import files_holding, token


def note(store, name, text):
    append(session := store.session(name), text)
    add_head(session)
    return session


def aged(store, **days):
    """Signs a record for each age in days, oldest first, in the session of that name."""
    notes = sorted(((age, name) for name, each in days.items() for age in each), reverse=True)
    with pytest.MonkeyPatch.context() as patch:
        clocks, last = Clocks(patch, notes[0][0] * DAY), notes[0][0]
        for age, name in notes:
            clocks.run_for((last - age) * DAY)
            note(store, name, f"aged {age} days {token(last := age)}")
    return [store.session(name) for name in days]


@pytest.fixture
def clocks(monkeypatch):
    return Clocks(monkeypatch)


def expired(store):
    return [each.session for each in enforce(store)]


def test_nothing_within_the_minimum_period_can_be_erased(store):
    aged(store, s=(40, 10))
    keelmark("retain", "--min", "30d")
    assert "period of 30d; it can be erased in 20 days" in keelmark("erase", "s", "--yes", status=1).stderr
    keelmark("erase", "s", "--only", "0", "--yes")
    assert not files_holding(store, "aged 40") and files_holding(store, "aged 10")
    assert "no answer" in keelmark("retain", "--min", "1d", status=2).stderr
    assert "longer than the maximum" in keelmark("retain", "--max", "1w", status=2).stderr
    assert "not a period" in keelmark("retain", "--max", "6m", status=2).stderr


def test_content_past_the_maximum_expires_with_its_copies_unless_it_is_held(store):
    session, held = aged(store, s=(400, 100, 10), held=(500,))
    assert enforce(store) == [] and "everything is kept" in keelmark("retain").stdout
    keelmark("hold", "held", "--reason", "case 14")
    assert "no answer" in keelmark("retain", "--max", "1y", status=2).stderr
    assert [each["records"] for each in keelmark_json("retain", "--max", "1y", "--dry-run")["expired"]] == [1]
    assert RetentionPolicy.load(store).maximum is None and files_holding(store, "aged 400")
    assert [each["records"] for each in keelmark_json("retain", "--max", "1y", "--yes")["expired"]] == [1]
    assert [bool(files_holding(store, f"aged {age}")) for age in (400, 100, 500)] == [False, True, True]
    assert set(check(session).withheld.values()) == {"expired"} and enforce(store) == []
    keelmark("hold", "held", "--release")
    keelmark("sync")
    assert not files_holding(store, "aged 500") and check(held).verdict == "verified"
    history = [each["type"] for each in keelmark_json("show", "keelmark-policy")]
    assert history == ["hold", "retention", "release"] and len(keelmark_json("list")) == 2


@pytest.mark.parametrize(("maximum", "count"), [(None, 0), (YEAR, 1)])
def test_an_expiry_under_way_keeps_to_a_maximum_that_was_raised_meanwhile(store, maximum, count):
    aged(store, s=(400, 100))
    set_retention(store, None, 30 * DAY)
    due = due_to_expire(store, RetentionPolicy.load(store), eraser := Eraser(store), StoreAges(store))
    set_retention(store, None, maximum)
    assert [each.records for each in eraser.carry_out(due)] == [count] and files_holding(store, "aged 100")


def test_content_expires_unasked_in_a_store_that_only_an_sdk_writes_to(store):
    (old,) = aged(store, s=(400, 10))
    set_retention(store, None, YEAR)
    with api.Recorder(store=store.path).session("next"):
        pass
    eventually(lambda: check(old).withheld and not (old.folder / "erasing").exists())
    assert not files_holding(store, "aged 400") and files_holding(store, "aged 10")


@pytest.mark.parametrize("restarts", [False, True], ids=["one boot", "restarts"])
@pytest.mark.parametrize("error", [-3 * YEAR, -10 * DAY, 10 * DAY, 3 * YEAR])
@pytest.mark.parametrize("wrong_at", ["recording", "expiry"])
def test_a_wrong_clock_expires_nothing_early_or_late_and_does_not_end_the_minimum(
    store, clocks, wrong_at, error, restarts
):
    def set_clock(is_wrong):
        clocks.error = error * is_wrong
        if restarts:
            clocks.stay_off_for(60)

    set_retention(store, 3 * DAY, 5 * DAY)
    set_clock(wrong_at == "recording")
    session = note(store, "s", "precious")
    set_clock(wrong_at == "expiry")
    assert expired(store) == []
    with pytest.raises(BlockedError, match="minimum retention period of 3d"):
        erase(session, ErasureTarget())
    set_clock(False)
    for _ in range(4):
        assert expired(store) == []
        clocks.run_for(DAY)
    clocks.run_for(DAY + 60)
    assert expired(store) == ["s"] and not files_holding(store, "precious")


def test_nights_that_the_machine_was_off_count(store, clocks):
    set_retention(store, None, 10 * DAY)
    note(store, "s", "old")
    days = 0
    while not expired(store):
        clocks.run_for(DAY / 3)
        clocks.stay_off_for(DAY * 2 / 3)
        assert (days := days + 1) < 13
    assert days >= 10


def test_a_long_time_off_counts_only_on_a_persons_word(store):
    with pytest.MonkeyPatch.context() as patch:
        clocks = Clocks(patch, 400 * DAY)
        clocks.stay_off_for(0)
        note(store, "s", "long ago")
        set_retention(store, None, YEAR)
    assert expired(store) == [] and round(uncounted_time(store) / DAY) == 400
    assert "keelmark retain --trust-clock" in keelmark("retain").stderr
    assert "This will expire" in keelmark("retain", "--trust-clock", stdin="n\n", status=1).stdout
    assert expired(store) == []
    keelmark("retain", "--trust-clock", "--yes")
    assert not files_holding(store, "long ago") and uncounted_time(store) == 0


def test_a_persons_word_does_not_age_what_was_recorded_under_a_slow_clock(store, clocks):
    set_retention(store, None, YEAR)
    clocks.error = -3 * YEAR
    note(store, "s", "precious")
    clocks.error = 0
    note_time(store, is_trusted=True)
    assert expired(store) == []


@pytest.mark.parametrize(("error", "due"), [(0, ["old"]), (3 * YEAR, ["old"]), (-3 * YEAR, [])])
def test_a_store_from_before_there_were_marks_goes_by_its_records_times_in_the_order_signed(store, clocks, error, due):
    note(store, "old", "a")
    clocks.run_for(2 * YEAR)
    rotate_key(store)
    note(store, "new", "b")
    clocks.error = -5 * YEAR
    note(store, "new under a slow clock", "c")
    (store.path / CLOCK_FILE).unlink()
    clocks.error = error
    set_retention(store, None, YEAR)
    assert expired(store) == due


def test_what_a_killed_writer_left_unsigned_expires_too(store, clocks):
    set_retention(store, None, 5 * DAY)
    append(store.session("s"), "unsigned")
    clocks.run_for(DAY)
    assert expired(store) == []
    clocks.run_for(6 * DAY)
    assert expired(store) == ["s"]


def test_thinning_the_marks_keeps_ages(store, clocks, monkeypatch):
    for number in range(20):
        note(store, f"s{number}", "a")
        clocks.run_for(60)
    clocks.run_for(YEAR)
    size = (store.path / CLOCK_FILE).stat().st_size
    monkeypatch.setattr(ages, "_THIN_FROM_BYTES", 0)
    note_time(store)
    assert (store.path / CLOCK_FILE).stat().st_size < size / 3
    assert all(YEAR <= StoreAges(store).of(each, 0) < YEAR + 1300 for each in store.sessions())


@pytest.mark.parametrize("seed", range(20))
def test_no_reading_is_older_than_it_truly_is_while_mistakes_are_put_right_within_a_day(seed):
    rng, times, readings, boot, since = random.Random(seed), [0.0], [], 0, 0.0
    for number in range(60):
        error = rng.choice([0, DAY, -DAY, 9 * DAY, -9 * DAY, 4 * YEAR, -4 * YEAR]) * (number % 2)
        readings.append(ClockTime(2e9 + times[-1] + error, str(boot), times[-1] - since))
        times.append(times[-1] + rng.uniform(0, DAY / 3))
        if not error and rng.random() < 0.3:
            boot, since = boot + 1, times[-1]
    assert all(age <= times[-2] - then + 1 for age, then in zip(ages_of(readings), times))


def test_a_hold_blocks_erasure_there_and_only_there(store):
    for name in ("held", "free"):
        append(store.session(name), "Zephyrine")
    assert keelmark_json("hold", "held")[0]["session"] == "held"
    assert "under a hold" in keelmark("erase", "--value", "Zephyrine", "--yes", status=1).stderr
    assert not check(store.session("held")).withheld and check(store.session("free")).withheld
    keelmark("hold", "--all")
    keelmark("hold", "held", "--release")
    assert "--release --all" in keelmark("erase", "held", "--yes", status=1).stderr
    assert "there is no hold" in keelmark("hold", "free", "--release", status=2).stderr
    assert "cannot be erased" in keelmark("erase", "keelmark-policy", "--yes", status=1).stderr


def test_holds_stack_and_a_release_lifts_one(store):
    note(store, "s", "a")
    first, _, _ = (place_hold(store, "s", reason) for reason in ("tax", "patent", "audit"))
    assert "3 holds on the session s" in keelmark("hold", "s", "--release", status=2).stderr
    assert [each["reason"] for each in keelmark_json("hold", "--release", "--id", first)] == ["patent", "audit"]
    assert "no hold with the id" in keelmark("hold", "--release", "--id", first, status=2).stderr
    assert [each["reason"] for each in keelmark_json("hold", "s", "--release", "--reason", "audit")] == ["patent"]
    assert "under a hold" in keelmark("erase", "s", "--yes", status=1).stderr
    keelmark("hold", "s", "--release")
    keelmark("erase", "s", "--yes")


def test_holds_from_before_they_had_ids_keep_their_meaning(store):
    appender = store.policy_ledger().appender("keelmark")
    for kind, session, reason in (("hold", "a", "1"), ("hold", "a", "2"), ("release", "a", ""), ("hold", None, "3")):
        fields = json.dumps({"session": session, "reason": reason}).encode()
        appender.append([appender.entry(kind, encode_payload(fields)[0])])
    place_hold(store, None, "4")
    old, _ = holds = RetentionPolicy.load(store).holds
    assert [each["reason"] for each in holds] == ["3", "4"]
    assert [each["reason"] for each in keelmark_json("hold", "--release", "--id", old["id"])] == ["4"]


@pytest.mark.parametrize("damage", ["cut", "deleted"])
def test_a_hold_cannot_be_lifted_by_editing_the_store(store, damage):
    note(store, "s", "a")
    set_retention(store, None, 1000 * DAY)
    place_hold(store, "s")
    ledger = store.policy_ledger()
    if damage == "cut":
        (ledger.folder / "ledger.jsonl").write_bytes(next(ledger.lines()))
    else:
        shutil.rmtree(ledger.folder)
    assert "holds and retention is damaged" in keelmark("erase", "s", "--yes", status=1).stderr
    keelmark("verify", "--all", status=1)
    keelmark("repair", "--yes")
    keelmark("verify", "--all")
