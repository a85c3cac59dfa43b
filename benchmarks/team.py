"""The team archive: 50 stores at once, the cost of one turn, and listing and search among 100,000 sessions.

It runs on SQLite and files, and then on PostgreSQL and S3 if `scripts/install-tools postgresql minio` has.
"""

import json
import os
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from sqlalchemy import func, insert, select, text

from benchmarks.coding_session import CodingSession
from benchmarks.harness import KEELMARK, PROJECT, command, timed
from keelmark.catalogue.fulltext import EventRow, add_events, with_words
from keelmark.catalogue.rows import Gist, save_gist
from keelmark.store.check import StoreCheck
from keelmark.store.store import Store
from keelmark.team.archive import tables
from keelmark.team.archive.database import SharedIndex
from keelmark.team.archive.opening import open_archive
from keelmark.team.archive.settings import Settings, save_settings
from keelmark.team.push.client import HttpChannel, UnreachableError
from keelmark.team.push.run import push_through
from keelmark.team.upload import PUSH_PATH, join_sections
from support.postgres import Postgres, new_database
from support.team import Team, team_command
from support.team_services import AWS_ENVIRONMENT, S3Server

STORES, CALLS = 50, 400
TURN_CALLS = 10
SESSIONS, MACHINES = 100_000, 1000


def cpu_seconds(pid):
    with open(f"/proc/{pid}/stat") as status:
        return sum(map(int, status.read().split()[13:15])) / os.sysconf("SC_CLK_TCK")


def indexer_of(server):
    (pid,) = "".join(path.read_text() for path in Path(f"/proc/{server.pid}/task").glob("*/children")).split()
    return pid


def next_upload(team, store):
    """The bytes that a push would send first."""

    class Keeping(HttpChannel):
        def send(self, upload):
            raise UnreachableError(join_sections(upload.sections()))

    try:
        push_through(store, Keeping(team.destination()), team.destination())
    except UnreachableError as kept:
        return kept.args[0]


def send_all(team, bodies):
    token = team.token("writer")
    with ThreadPoolExecutor(len(bodies)) as pool:
        answers = list(pool.map(lambda body: team.ask("POST", PUSH_PATH, token, content=body), bodies))
    assert all(each.status_code == 200 for each in answers)


def verify_all(stores):
    for store in stores:
        check = StoreCheck(store)
        assert all(check.check(session).intact for session in check.sessions)


def open_team(running, data, settings, port=0):
    save_settings(data, **settings)
    archive = running.enter_context(closing(open_archive(Settings.load(data))))
    server = running.enter_context(team_command(data, port=port))
    return Team(archive, server.url), server


def wait_for_index(team):
    while True:
        with team.archive.database.open() as db:
            if not db.scalar(select(tables.Recorded.key).where(tables.Recorded.due > 0).limit(1)):
                return
        time.sleep(0.05)


def many_at_once(bench, name, stores, verifying_alone, new_settings):
    records = sum(session.size() for store in stores for session in store.sessions())
    alone, rate = records / verifying_alone, {"unit": "records/s", "higher_is_better": True}
    with ExitStack() as running:
        team, _ = open_team(running, bench.folder / f"{name} ready", new_settings())
        seconds = timed(send_all, team, [next_upload(team, store) for store in stores])
        assert sum(each["records"] for each in team.get("machines")) == records
        work = f"{name}: verify and store {STORES} uploads at once, {records:,} records"
        bench.compare(work, records / seconds, "`verify` in one process", alone, target=0.25, **rate)
    if new_settings is not dict:  # What follows mostly times the commands, which are the same for any storage.
        return
    with ExitStack() as running, ThreadPoolExecutor(STORES) as pool:
        team, _ = open_team(running, bench.folder / f"{name} commands", new_settings())
        argv, environment = [KEELMARK, "push", "--to", team.url, "--once"], {"KEELMARK_TOKEN": team.token("writer")}
        seconds = timed(
            list, pool.map(lambda each: command(*argv, "--store", each.path, env=os.environ | environment), stores)
        )
        work = f"{name}: the same with {STORES} `push` commands on the same cores"
    with ThreadPoolExecutor(STORES) as pool:
        verifying = timed(
            list, pool.map(lambda each: command(KEELMARK, "verify", "--all", "--store", each.path), stores)
        )
    bench.compare(work, records / seconds, f"{STORES} `verify` commands", records / verifying, target=0.25, **rate)


def catalogue_bytes(archive):
    with archive.database.open() as db:
        if archive.database.is_postgres:
            return db.scalar(text("SELECT pg_database_size(current_database())"))
        return db.scalar(text("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"))


def add_turn(store, coding, calls=TURN_CALLS):
    coding.hooks.clear()
    coding.turn(calls)
    coding.record_in(store)


def turns(bench, name, team, server):
    """Ten sessions of ten turns, each turn pushed and then indexed, as in daily use."""
    stores = [Store(bench.folder / f"{name} turns {n}") for n in range(10)]
    codings = [CodingSession(bench.folder, f"{name} {n}") for n in range(10)]
    for store, coding in zip(stores, codings):
        coding.record_in(store)
        team.push(store)
    wait_for_index(team)
    processes = server.pid, indexer_of(server)
    before, started = catalogue_bytes(team.archive), list(map(cpu_seconds, processes))
    for _ in range(10):
        for store, coding in zip(stores, codings):
            add_turn(store, coding)
        send_all(team, [next_upload(team, store) for store in stores])
        wait_for_index(team)
    taking, indexing = (cpu_seconds(pid) - was for pid, was in zip(processes, started))
    with team.archive.database.open() as db:
        stored = db.scalar(select(func.avg(tables.StoredObject.size)).where(tables.StoredObject.size > 10_000))
    bench.measure(f"{name}: server CPU to give the status and take a turn of {TURN_CALLS} calls", taking / 100)
    bench.measure(f"{name}: server CPU to index it, in a session of up to 100 calls", indexing / 100)
    bench.measure(f"{name}: its object", float(stored), unit="B")
    bench.measure(f"{name}: its share of the database", (catalogue_bytes(team.archive) - before) / 100, unit="B")


def growing(bench, team):
    for calls in (100, 10_000):
        store, coding, seconds = Store(bench.folder / f"after {calls}"), CodingSession(bench.folder, calls), []
        coding.play(calls).record_in(store)
        team.push(store)
        argv = [KEELMARK, "push", "--to", team.url, "--once", "--store", store.path]
        for _ in range(5):
            add_turn(store, coding)
            seconds.append(command(*argv, env=os.environ | {"KEELMARK_TOKEN": team.token("writer")}).seconds)
        bench.measure(f"`push` of one turn, after {calls:,} calls", statistics.median(seconds))


def multiply(archive):
    """Copy the rows of the sessions that were really pushed. Each copy gets five events, of random passages."""
    chance = random.Random(1)
    with archive.database.change() as db:
        index = SharedIndex(db)
        [(first, summary)] = index.run("SELECT key, summary FROM summaries LIMIT 1")
        [session] = [row._asdict() for row in index.run("SELECT * FROM sessions WHERE key = :key", key=first)]
        [machine] = [row._asdict() for row in index.run("SELECT * FROM machines WHERE id = :id", id=session["machine"])]
        words = " ".join(passage for (passage,) in index.run("SELECT text FROM events")).split()
        machines = [machine | {"id": f"{n:032x}", "name": f"host-{n}", "owner": f"{n}@x.test"} for n in range(MACHINES)]
        db.connection().execute(insert(tables.Machine), machines)
        for number in range(SESSIONS):
            key, machine = f"{chance.getrandbits(128):032x}", machines[number % MACHINES]
            place = {"key": key, "hash": key, "machine": machine["id"], "owner": machine["owner"]}
            db.connection().execute(insert(tables.Recorded), session | place)
            seconds = 1_790_000_000 + number * 60
            when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
            figures = {"id": key, "started": when, "active": when, "risk": chance.choice([0] * 20 + [40, 80])}
            save_gist(index, key, Gist(json.loads(summary) | figures | {"name": " ".join(chance.choices(words, k=8))}))
            starts = [chance.randrange(len(words) - 15) for _ in range(5)]
            passages = [" ".join(words[at : at + 15]) for at in starts]
            rows = [EventRow("sdk", seq, seconds * 10**6, "message", "", each) for seq, each in enumerate(passages)]
            add_events(index, key, with_words(key, rows, machine["id"]))
    if archive.database.is_postgres:
        with archive.database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.execute(text("VACUUM ANALYZE"))  # As autovacuum would have, while they arrived.


def finding(bench, name, team):
    multiply(team.archive)
    viewer = team.token("viewer", "7@x.test")
    lists = [{}, {"order": "risk"}, {"order": "name", "ascending": 1}, {"start": 50_000}, {"text": "return"}]
    lists += [{"text": "nowhere"}, {"text": "host-77"}, {"risk": "high", "since": "2026-10"}]
    searches = [
        {"text": each} for each in ("self", "return none", "ret", '"if not"', "deprecated", "nowhere", "self nowhere")
    ]
    for verb, path, queries in (("list", "sessions", lists), ("search", "search", searches)):
        cases = [partial(team.get, path, token, **query) for query in queries for token in (None, viewer)]
        slowest = max(statistics.median(timed(case) for _ in range(3)) for case in cases)
        bench.measure(f"{name}: {verb} {SESSIONS:,} sessions, slowest of {len(cases)} queries", slowest, limit=0.3)


def run(bench):
    os.environ.update(AWS_ENVIRONMENT)
    stores = [Store(bench.folder / f"store {n}") for n in range(STORES)]
    for number, store in enumerate(stores):
        CodingSession(bench.folder, number).play(CALLS).record_in(store)
    verifying_alone = timed(verify_all, stores)
    with ExitStack() as services:
        backends, programs = {"SQLite and files": dict}, (PROJECT / ".tools").resolve()
        if (programs / "postgresql/env").exists() and (programs / "minio/env").exists():
            postgres = services.enter_context(closing(Postgres(programs / "postgresql/env/bin")))
            postgres.start()
            s3 = services.enter_context(closing(S3Server(programs / "minio/env/bin/minio", bench.folder)))
            s3.start()
            fixed = {"s3_endpoint": s3.url, "lock": "1d"}
            backends["PostgreSQL and S3"] = lambda: (
                fixed | {"database": new_database(postgres.url), "bucket": s3.new_bucket()}
            )
        for name, new_settings in backends.items():
            many_at_once(bench, name, stores, verifying_alone, new_settings)
            with ExitStack() as running:
                team, server = open_team(running, bench.folder / f"{name} daily", new_settings())
                turns(bench, name, team, server)
                finding(bench, name, team)
                if new_settings is dict:
                    growing(bench, team)
