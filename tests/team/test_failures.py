"""Real server processes on PostgreSQL and S3, each of which is killed in mid-push."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from keelmark import outbound
from keelmark.store.place import PLACE_FILE
from keelmark.store.store import Store
from keelmark.team.archive.inspection import check_storage
from keelmark.team.archive.opening import open_archive
from keelmark.team.archive.settings import Settings, save_settings
from keelmark.team.push import parts, pusher
from keelmark.team.push.client import HttpChannel, UnreachableError
from keelmark.team.push.run import push_through
from keelmark.team.upload import UploadError
from support.cli import eventually
from support.team import Team, notes, team_command


@pytest.fixture
def cluster(services, tmp_path):
    """Two server processes that share nothing on disk but the key."""
    save_settings(tmp_path / "one", **services)
    with closing(open_archive(Settings.load(tmp_path / "one"))) as archive, ExitStack() as running:
        shutil.copytree(tmp_path / "one", tmp_path / "two")
        with ThreadPoolExecutor() as pool:
            servers = list(pool.map(lambda name: running.enter_context(team_command(tmp_path / name)), ["one", "two"]))
        yield Team(archive, servers[1].url), servers


def test_of_two_rival_pushes_to_two_processes_exactly_one_is_accepted(cluster, tmp_path):
    (team, servers), together = cluster, threading.Barrier(2, timeout=60)

    class AtOnce(HttpChannel):
        waited = False

        def send(self, upload):
            if not self.waited:
                self.waited = True
                together.wait()
            return super().send(upload)

    def race(store, server):
        destination = team.destination(url=server.url)
        try:
            return push_through(store, AtOnce(destination), destination).records
        except UploadError as refusal:
            return refusal.code

    for number in range(6):
        rivals = [Store(tmp_path / f"{number}{side}") for side in "ab"]
        notes(rivals[0], f"s{number}", 1)
        if number % 2:
            team.push(rivals[0])
        team.token("writer")
        shutil.copytree(rivals[0].path, rivals[1].path, ignore=shutil.ignore_patterns(PLACE_FILE))
        sessions = [notes(rival, f"s{number}", 2) for rival in rivals]
        with ThreadPoolExecutor() as pool:
            outcomes = list(pool.map(race, rivals, servers))
        assert sorted(map(str, outcomes)) == [str(3 - number % 2), "rewritten"]
        winner, loser = sessions[:: -1 if outcomes[0] == "rewritten" else 1]
        stored = team.stored_records()
        assert list(winner.lines())[-1] in stored and list(loser.lines())[-1] not in stored and team.verified(winner)
    assert team.alerts() == ["rewritten"] * 6


def test_killing_a_server_the_database_or_the_bucket_loses_and_repeats_nothing(
    cluster, postgres, s3, tmp_path, monkeypatch
):
    monkeypatch.setattr(parts, "PART_BYTES", 3000)
    monkeypatch.setattr(pusher, "UPLOAD_BYTES", 3000)
    monkeypatch.setattr(outbound, "PAUSES", ())
    (team, servers), stores = cluster, [Store(tmp_path / f"store{n}") for n in range(3)]
    acknowledged, token = {}, team.token("writer")

    class Counting(HttpChannel):
        def send(self, upload):
            status = super().send(upload)
            acknowledged.update({part.session: part.end for part in upload.statement.parts})
            under_way.set()
            return status

    def push_until_cut_off(store, server):
        destination = team.destination(token, url=server.url)
        with pytest.raises(UnreachableError):
            while True:
                notes(store, store.path.name, 100)
                push_through(store, Counting(destination), destination)

    for victim, server in [(servers[0], servers[0]), (postgres, servers[1]), (s3, servers[1])]:
        under_way = threading.Event()
        with ThreadPoolExecutor() as pool:
            pushes = [pool.submit(push_until_cut_off, store, server) for store in stores]
            under_way.wait(60)
            victim.kill()
            try:
                for each in pushes:
                    each.result()
                assert victim is server or team.ask("GET", "/healthz", "").status_code == 503
            finally:
                if victim is not server:
                    victim.start()
        eventually(lambda: team.ask("GET", "/healthz", "").status_code == 200)
        for store in stores:
            name = store.path.name
            assert team.push(store).records <= store.session(name).size() - acknowledged.get(name, 0)
        expected = [line for store in stores for line in store.session(store.path.name).lines()]
        assert sorted(team.stored_records().splitlines(keepends=True)) == sorted(expected)
    assert all(team.verified(store.session(store.path.name)) for store in stores)
    assert check_storage(team.archive, deep=True).problems == [] == team.alerts()
