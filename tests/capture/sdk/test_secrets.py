"""A secret that a stream cut into pieces, or that later requests repeat, is masked wherever it would leave."""

import base64
import json
import random
import string

import pytest

from support.bundles import members_of
from support.cli import keelmark, keelmark_json
from support.node import run_node

NODE_CHAT = """
import { Recorder } from "keelmark";
import OpenAI from "openai";
await new Recorder().session("", { id: "chat" }, async (s) => {
  const client = s.wrap(new OpenAI()), messages = [];
  for (const content of process.argv.slice(1)) {
    messages.push({ role: "user", content });
    for await (const _ of await client.chat.completions.create({ model: "m", messages, stream: true }));
  }
});
"""


def token(seed):
    return "ghp_" + "".join(random.Random(seed).choices(string.ascii_letters + string.digits, k=36))


def chat_in_python(recorder, api, prompts):
    from anthropic import Anthropic
    from openai import OpenAI

    with recorder.session(id="chat") as s:
        client, messages = s.wrap(Anthropic() if api == "messages" else OpenAI()), []
        for content in prompts:
            messages.append({"role": "user", "content": content})
            if api == "responses":
                list(client.responses.create(model="m", input=messages, stream=True))
            else:
                resource = client.messages if api == "messages" else client.chat.completions
                list(resource.create(model="m", max_tokens=9, messages=messages, stream=True))


@pytest.mark.parametrize("api", ["chat", "responses", "messages", "node"])
def test_a_default_bundle_holds_no_piece_of_a_secret_and_stays_readable(recorder, model, api):
    given, said, used = secrets = [token(seed) for seed in range(3)]
    model.play(
        {"text": f"Try {said} instead.", "calls": {"login": {"with": used}}, "piece": 9}, *[{"text": "Fine."}] * 2
    )
    prompts = [f"My token is {given}. {'Some more words. ' * 10}", "Second.", "Third."]
    run_node(NODE_CHAT, *prompts) if api == "node" else chat_in_python(recorder, api, prompts)
    assert recorder.flush()
    keelmark("seal", "chat", "-o", "chat.zip")
    assert keelmark_json("verify", "chat.zip")["verdict"] == "verified"

    lines = dict(members_of("chat.zip"))["records.jsonl"].decode()
    lines += "".join(str(base64.b64decode(json.loads(line).get("base64", ""))) for line in lines.split("\n")[:-1])
    outputs = [keelmark(*command).stdout for target in ("chat", "chat.zip") for command in _readers(target)]
    pieces = [secret[at : at + 6] for secret in secrets for at in range(8, len(secret) - 6)]
    assert [piece for piece in pieces if piece in "".join([lines, *outputs])] == []

    shown = keelmark_json("show", "chat.zip")
    assert [event["text"][:6] for event in shown if event["kind"] == "message"] == ["My tok", "Second", "Third."]
    assert next(event["text"] for event in shown if event["kind"] == "llm.response").endswith(" instead.")
    sent = model.bodies[-1].decode()
    for target in ("chat", "chat.zip"):
        masked, (before, after) = keelmark("request", target).stdout, sent.split(given)
        assert masked.startswith(before) and masked.endswith(after) and len(masked) == len(sent)
    assert keelmark("request", "chat", "--include-secrets").stdout == sent


def _readers(target):
    return ("show", target, "--json"), ("request", target)
