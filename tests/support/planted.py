"""Made-up secrets, and sessions to plant them in. None is written out here, so that no scanner trips over one."""

import base64
import json
import random
import string
import uuid
import zipfile
from pathlib import Path

from keelmark.capture.hook import record_event
from keelmark.capture.settle import settle
from keelmark.store.segments import zstd
from keelmark.store.store import now

ALNUM = string.ascii_letters + string.digits


def noise(length, seed=0, letters=ALNUM):
    return "".join(random.Random(f"{seed} {length}").choices(letters, k=length))


def token(seed=0):
    return "ghp" + "_" + noise(36, seed)


def private_key_lines(seed=0):
    body = base64.b64encode(random.Random(seed).randbytes(200)).decode()
    return [body[at : at + 64] for at in range(0, len(body), 64)]


def private_key(seed=0):
    label = "RSA PRIVATE" + " KEY"
    return "\n".join([f"-----BEGIN {label}-----", *private_key_lines(seed), f"-----END {label}-----"])


class Agent:
    """Fires hooks and keeps a transcript as Claude Code does. It signs only when told to."""

    def __init__(self, store, folder=None):
        self.session = store.session(str(uuid.uuid4()))
        self.transcript = Path(folder or Path.cwd()) / f"{self.session.id}.jsonl"
        self._calls = 0
        self._hook("SessionStart", source="startup", cwd="/srv/shop")

    def _hook(self, name, **fields):
        event = {"session_id": self.session.id, "transcript_path": str(self.transcript), "hook_event_name": name}
        record_event(str(self.session.store.path), "claude-code", json.dumps(event | fields).encode() + b"\n")

    def _row(self, role, content, **fields):
        message = {"role": role, "content": content, "id": uuid.uuid4().hex}
        self.raw_row({"type": role, "timestamp": now()[:23] + "Z", "message": message} | fields)

    def raw_row(self, row):
        with open(self.transcript, "a", encoding="utf-8") as transcript:
            print(json.dumps({"sessionId": self.session.id} | row), file=transcript)

    def prompt(self, text):
        self._hook("UserPromptSubmit", prompt=text)
        self._row("user", text, promptSource="typed")
        return self

    def call(self, command, output, tool="Bash"):
        self._calls += 1
        call_id, arguments = f"call_{self._calls}", {"command": command}
        call = {"tool_name": tool, "tool_input": arguments, "tool_use_id": call_id}
        self._row("assistant", [{"type": "tool_use", "id": call_id, "name": tool, "input": arguments}])
        self._hook("PreToolUse", **call)
        self._hook("PostToolBatch", tool_calls=[call | {"tool_response": output}])
        self._row("user", [{"type": "tool_result", "tool_use_id": call_id, "content": output}])
        return self

    def end_turn(self, reply="Done."):
        self._row("assistant", [{"type": "text", "text": reply}])
        self._hook("Stop", last_assistant_message=reply)
        settle(self.session)
        return self

    def finish(self):
        self.end_turn()
        self._hook("SessionEnd", reason="exit")
        settle(self.session)
        return self.session


def bundle_bytes(path):
    with zipfile.ZipFile(path) as archive:
        return b"".join(archive.read(name) for name in archive.namelist() if name != "verify.py")


def files_holding(store, text):
    """The files of a store in which `text` can be found, looking inside its segments."""
    found = []
    for path in store.path.rglob("*"):
        if path.is_file():
            data = zstd.decompress(path.read_bytes()) if path.suffix == ".zst" else path.read_bytes()
            if any(each.encode() in data for each in (text, text.lower(), text.encode().hex())):
                found.append(path.name)
    return found
