"""Asks the replay UI's routes directly, and makes sessions for its tests."""

from starlette.testclient import TestClient

from keelmark import Recorder
from keelmark.store.segments import list_segments, segment_lines, write_segment
from keelmark.verify.user_trust import load_trust
from keelmark.web.app import create_app
from keelmark.web.local import BundleBackend, LocalHost, StoreBackend
from support.cli import eventually


class Api:
    def __init__(self, backend):
        host = LocalHost(backend)
        self.token = host.token
        self.client = TestClient(create_app(host), "http://127.0.0.1:8470")

    @classmethod
    def of_store(cls, store):
        return cls(StoreBackend(store, load_trust))

    @classmethod
    def of_bundle(cls, path):
        return cls(BundleBackend(str(path), load_trust))

    def request(self, name, status=200, **values):
        response = self.client.get(f"/api/{name}", params=values, headers={"Authorization": f"Bearer {self.token}"})
        assert response.status_code == status, response.text
        return response

    def get(self, name, status=200, **values):
        return self.request(name, status, **values).json()

    def state(self, key, **values):
        """Once all is read, checked and analysed."""
        return eventually(lambda: not (state := self.get("session/state", key=key, **values))["busy"] and state)

    def rows(self, key, **values):
        self.state(key)
        return self.get("session/rows", key=key, count=200, **values)["rows"]


def edit_by_hand(session, old, new):
    """Changes the first record that holds `old`, wherever it is stored, and returns its number."""
    seq = next(seq for seq, line in enumerate(session.lines()) if old in line)
    for _, path in list_segments(session.folder):
        if old in (lines := b"".join(segment_lines(path))):
            write_segment(path, lines.replace(old, new, 1))
            return seq
    live = session.folder / "ledger.jsonl"
    live.write_bytes(live.read_bytes().replace(old, new, 1))
    return seq


def long_session(store, calls, first="ok", last="ok"):
    with Recorder(store=store.path).session("long run") as recording:
        for number in range(calls):
            output = first if number == 0 else last if number == calls - 1 else f"answer {number}"
            recording.start_tool("lookup", {"query": f"question {number}"}, f"call_{number}").returned(output)
    return store.session(recording.id)
