"""Makes a Claude Code session of any length, with the shapes that the real client writes.

Results are 2 kB passages of Python's own library: text that nothing here was tuned to.
"""

import json
import random
import subprocess
import sysconfig
import uuid
from functools import cache
from pathlib import Path

from benchmarks.harness import PEERS
from keelmark.agents.clients import AGENTS
from keelmark.capture.settle import settle
from keelmark.proof.line import encode_payload
from support.planted import noise, token

CALLS_PER_TURN = 25

_FILL_ATTESTROOT = """
import sys
from attestroot.hooks.capture import handle
for line in sys.stdin.buffer:
    handle(line)
"""


@cache
def library_text():
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("[!st]*/**/*.py"))
    return "".join(path.read_text(errors="replace") for path in paths)


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode() + b"\n"


class CodingSession:
    """Writes its transcript as it goes, and collects the events of every hook."""

    def __init__(self, folder, seed=0):
        self._chance = random.Random(seed)
        self.id, self._row_id = self._uuid(), None
        self.transcript = Path(folder, f"{self.id}.jsonl").absolute()
        self.hooks = []
        self._hook("SessionStart", source="startup")

    def _uuid(self):
        return str(uuid.UUID(int=self._chance.getrandbits(128), version=4))

    def _hook(self, name, **fields):
        place = {"session_id": self.id, "transcript_path": str(self.transcript), "cwd": "/srv/shop"}
        self.hooks.append((name, compact(place | {"hook_event_name": name} | fields)))

    def _row(self, role, content, **fields):
        parent, self._row_id = self._row_id, self._uuid()
        message = {"id": f"msg_{self._row_id[:8]}", "role": role, "content": content}
        place = {"parentUuid": parent, "uuid": self._row_id, "sessionId": self.id, "cwd": "/srv/shop"}
        return compact({"type": role, "message": message, "timestamp": "2027-01-01T10:00:00.000Z"} | place | fields)

    def _call(self):
        at = self._chance.randrange(len(library_text()) - 2000)
        call_id, text = f"toolu_{self._uuid()[-12:]}", library_text()[at : at + 2000]
        arguments, detail = {"command": f"sed -n {at}p library.py"}, {"stdout": text, "stderr": ""}
        call = {"tool_name": "Bash", "tool_input": arguments, "tool_use_id": call_id}
        self._hook("PreToolUse", **call)
        self._hook("PostToolUse", **call, tool_response=detail)
        self._hook("PostToolBatch", tool_calls=[call | {"tool_response": text}])
        asked = self._row("assistant", [{"type": "tool_use", "id": call_id, "name": "Bash", "input": arguments}])
        result = {"type": "tool_result", "tool_use_id": call_id, "content": text}
        return asked + self._row("user", [result], toolUseResult=detail)

    def turn(self, calls=CALLS_PER_TURN):
        self._hook("UserPromptSubmit", prompt="Read on.")
        rows = [self._row("user", "Read on.", promptSource="typed"), *(self._call() for _ in range(calls))]
        with open(self.transcript, "ab") as transcript:
            transcript.writelines([*rows, self._row("assistant", [{"type": "text", "text": "Done."}])])
        self._hook("Stop", last_assistant_message="Done.")

    def end(self):
        self._hook("SessionEnd", reason="exit")

    def play(self, calls):
        for _ in range(calls // CALLS_PER_TURN):
            self.turn()
        self.end()
        return self

    def take_hooks(self, names):
        return [payload for name, payload in self.hooks if name in names]

    def append_to(self, store):
        """What the hook would append, without a process for each event."""
        session = store.session(self.id)
        appender, payloads = session.appender("claude-code"), self.take_hooks(AGENTS["claude-code"].hook_events)
        members = (encode_payload(payload[:-1])[0] for payload in payloads)
        appender.append([appender.entry("hook", member, b'{"newline":true}') for member in members])
        return session

    def record_in(self, store):
        settle(session := self.append_to(store))
        return session

    def record_in_attestroot(self):
        events = self.take_hooks(("SessionStart", "PostToolUse", "Stop", "SessionEnd"))
        subprocess.run([PEERS / "python", "-c", _FILL_ATTESTROOT], input=b"".join(events), check=True)


class LeakySession(CodingSession):
    """One call in 500 reads a file of secrets."""

    _calls = 0

    def _call(self):
        self._calls += 1
        hooks, rows = len(self.hooks), super()._call()
        if self._calls % 500:
            return rows
        leak = f"GITHUB_TOKEN={token(self._calls)} DB_PASSWORD={noise(20, self._calls)} sed -n".encode()
        self.hooks[hooks:] = [(name, payload.replace(b"sed -n", leak)) for name, payload in self.hooks[hooks:]]
        return rows.replace(b"sed -n", leak)
