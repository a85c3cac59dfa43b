"""Drives the real Claude Code client against a scripted Anthropic Messages server."""

import json
import subprocess
import threading
from collections.abc import Iterator

from support.rigs.scripted_model import Json, Model, base_env, play, prepare, serve, write

CLIENT = "claude-code/node_modules/.bin/claude"
QUIET = (
    "DISABLE_AUTOUPDATER",
    "DISABLE_TELEMETRY",
    "DISABLE_ERROR_REPORTING",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
)


def text_of(message: Json) -> str:
    content = message["content"]
    return content if isinstance(content, str) else " ".join(b.get("text", "") for b in content)


def pick(model: Model, request: Json) -> tuple[str, Json]:
    prompts = [text_of(m) for m in request["messages"] if m["role"] == "user"]
    side_request = not request.get("tools") or "create a detailed summary" in prompts[-1]
    return model.next_step(" ".join(prompts), compacting=side_request)


def render(request: Json, tag: str, step: Json) -> Iterator[Json]:
    usage = {"input_tokens": step.get("input_tokens", 100), "output_tokens": 10}
    yield {
        "type": "message_start",
        "message": {
            "id": f"msg_{tag}",
            "type": "message",
            "role": "assistant",
            "model": request["model"],
            "content": [],
            "stop_reason": None,
            "usage": usage,
        },
    }
    blocks: list[tuple[Json, Json]] = []
    if "text" in step:
        blocks.append(({"type": "text", "text": ""}, {"type": "text_delta", "text": step["text"]}))
    for n, call in enumerate(step.get("calls", [])):
        blocks.append(
            (
                {"type": "tool_use", "id": f"toolu_{tag}_{n}", "name": call["name"], "input": {}},
                {"type": "input_json_delta", "partial_json": call.get("raw") or json.dumps(call["input"])},
            )
        )
    for index, (block, delta) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    reason = "tool_use" if step.get("calls") else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    yield {"type": "message_stop"}


def write_settings(home, **more):
    permissions = {"defaultMode": "default", "allow": ["Bash", "Read", "Edit", "Write", "Agent"]}
    write(home / ".claude/settings.json", json.dumps({"permissions": permissions} | more, indent=2))


def run_claude(client, scenario, home, timeout=300):
    """Play a scenario under the settings that are in `home`. Returns the runs, and the model that served them."""
    scenario, project = prepare(scenario, home)
    model = Model(scenario["scripts"])
    with serve(model, "/v1/messages", pick, render) as url:
        command = [str(client), "-p", "--output-format", "json"]
        runs = play(scenario, command, client_env(home, url), project, "session_id", timeout)
    return runs, model


def client_env(home, url):
    return base_env(home) | dict.fromkeys(QUIET, "1") | {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy"}


def type_ahead(client, home, steps, first, *queued):
    """Sends `queued` while the model is working on its first reply."""
    model = Model({"main": steps})
    command = [client, "-p", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json"]
    asked, typed = threading.Event(), threading.Event()

    def pick_when_typed(model, request):
        asked.set()
        typed.wait(120)
        return pick(model, request)

    def send(*texts):
        for text in texts:
            print(json.dumps({"type": "user", "message": {"role": "user", "content": text}}), file=run.stdin)
        run.stdin.flush()

    with serve(model, "/v1/messages", pick_when_typed, render) as url:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "text": True}
        with subprocess.Popen(command, env=client_env(home, url), cwd=home, **pipes) as run:
            send(first)
            asked.wait(120)
            send(*queued)
            typed.set()
    assert run.returncode == 0
