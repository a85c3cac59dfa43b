"""Writes small Claude Code transcripts and hook events."""

import json
import uuid

from keelmark.capture.hook import record_event
from support.agent_samples import data_of


def prompt_row(session_id, text):
    return json.dumps({"type": "user", "sessionId": session_id, "message": {"content": text}}) + "\n"


def claude_transcript(home, *prompts, number=1):
    path = home / f".claude/projects/-project/{uuid.UUID(int=number)}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(prompt_row(path.stem, text) for text in prompts))
    return path


def grow(path, text):
    with open(path, "a") as file:
        file.write(text)


def hook_for(store, transcript, name, **fields):
    event = {"session_id": transcript.stem, "transcript_path": str(transcript), "hook_event_name": name, **fields}
    record_event(str(store.path), "claude-code", json.dumps(event).encode())
    return store.session(transcript.stem)


def prompts_of(session):
    return [message["text"] for message in data_of(session, "message")]
