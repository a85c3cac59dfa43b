"""A repeated history is stored once, rebuilds byte for byte, and appears once. Both SDKs get the same requests."""

import json
import random
from pathlib import Path

import pytest

from keelmark.capture.sdk.clients import ModelExchange
from support.cli import keelmark
from support.node import run_node
from support.sdk import fields, intact, ledger_bytes, sent_bodies

NODE_SENDER = """
import fs from "node:fs";
import { Recorder } from "keelmark";
import OpenAI from "openai";
await new Recorder().session("", { id: "chat" }, async (s) => {
  const { fetch } = s.wrap(new OpenAI({ apiKey: "none", fetch: async () => new Response("{}") }));
  for (const body of JSON.parse(fs.readFileSync(process.argv[1]))) {
    await (await fetch("http://127.0.0.1/v1/chat/completions", { method: "POST", body })).text();
  }
});
"""


@pytest.fixture(params=["python", "node"])
def send(request, recorder):
    def in_python(bodies):
        with recorder.session(id="chat") as s:
            for body in bodies:
                ModelExchange(s, body.encode(), {}).finish()

    def in_node(bodies):
        Path("bodies.json").write_text(json.dumps(bodies))
        run_node(NODE_SENDER, Path("bodies.json").absolute())

    return in_node if request.param == "node" else in_python


def words(rng, count):
    return " ".join(rng.choices(["tide", "caf\u00e9", '"a"', "}]", "\\", "\n", "\U0001f30a", "0"], k=count))


@pytest.mark.parametrize("window", [400, 20])
def test_a_200_turn_chat_takes_at_most_three_times_its_text(send, window):
    rng, messages, bodies = random.Random(1), [], []
    system = {"role": "system", "content": rng.randbytes(500).hex()}
    for _ in range(200):
        messages.append({"role": "user", "content": rng.randbytes(500).hex()})
        bodies.append(json.dumps({"messages": [system, *messages[-window:]], "model": "m"}))
        messages.append({"role": "assistant", "content": rng.randbytes(500).hex()})
    send(bodies)
    texts = [each["content"] for each in messages[:-1]]
    assert len(ledger_bytes("chat")) < 2 * len("".join(texts))  # The replies would add a half.
    assert fields("chat", "message", "text") == texts
    assert fields("chat", "config", "system_prompt") == [system["content"]]
    assert keelmark("request", "chat").stdout == bodies[-1]
    assert sent_bodies("chat")[::19] == [body.encode() for body in bodies[::19]]


def test_any_edit_of_interleaved_conversations_rebuilds_exactly(send):
    rng, chats, bodies = random.Random(2), [[] for _ in range(3)], []
    tools = [{"name": "a", "description": words(rng, 60)}]
    for _ in range(400):
        chat, edit = rng.choice(chats), rng.random()
        message = {"role": rng.choice(["user", "assistant"]), "content": words(rng, rng.choice([0, 1, 60]))}
        if chat and edit < 0.2:
            del chat[rng.randrange(len(chat))]
        elif edit < 0.3:
            rng.shuffle(chat)
        else:
            chat.insert(rng.randint(0, len(chat)) if edit < 0.5 else len(chat), message)
        members = [(rng.choice(["messages"] * 5 + ["input"]), chat), ("tools", tools), ("n", 10 ** rng.randint(1, 200))]
        style = rng.choice([{}] * 5 + [{"indent": 1}, {"ensure_ascii": False, "separators": (",", ":")}])
        body = json.dumps(dict(rng.sample(members, rng.randint(1, 3))), **style)
        bodies.append(rng.choice([body] * 20 + [body[: len(body) // 2], f"[{body}]", f" {body}\n", body + body]))
    send(bodies)
    assert sent_bodies("chat") == [body.encode() for body in bodies] and not intact("chat").gaps


def test_a_request_in_more_pieces_than_a_record_can_list_is_stored_whole(send):
    old = [{"n": number} for number in range(60_000)]
    bodies = [json.dumps({"input": each}) for each in (old, [item for kept in old for item in (kept, {})])]
    send(bodies)
    assert sent_bodies("chat") == [body.encode() for body in bodies]


def test_the_same_words_said_again_are_a_new_message(send):
    yes, reply = {"role": "user", "content": "yes"}, {"role": "assistant", "content": "Sure?"}
    send([json.dumps({"messages": [yes, reply] * turn + [yes]}) for turn in range(3)])
    assert fields("chat", "message", "text").count("yes") == 3


def test_a_request_that_cannot_be_rebuilt_says_why(recorder):
    history = [{"role": "user", "content": "x" * 200}, {"role": "user", "content": "still readable"}]
    with recorder.session(id="chat") as s:
        for count in (1, 2):
            ModelExchange(s, json.dumps({"messages": history[:count]}).encode(), {}).finish()
    assert "record 0 is not a model request" in keelmark("request", "chat", 0, status=2).stderr
    keelmark("erase", "chat", "--only", 1, "--yes")
    assert "repeats part of a request that is withheld" in keelmark("request", "chat", status=2).stderr
    assert "still readable" in keelmark("show", "chat").stdout
