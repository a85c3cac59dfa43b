"""Runs the hook command that `keelmark init` installs, as an agent's shell would."""

import json
import subprocess

from keelmark.capture.install.hooks import hook_command


def fire(store, payload, before=""):
    """`before` is shell text to run first. Asserts that the agent saw nothing but success."""
    data = payload if isinstance(payload, bytes) else json.dumps(payload).encode() + b"\n"
    done = subprocess.run(before + hook_command("claude-code", store), shell=True, input=data, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def event(name="PreToolUse", session="s", **fields):
    return {"session_id": session, "hook_event_name": name, **fields}
