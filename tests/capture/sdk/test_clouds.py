"""Anthropic's real clients for Bedrock and Vertex, in both languages."""

import anthropic
import pytest

from support.model_server import KEY
from support.node import run_node
from support.outside import tool
from support.sdk import events, fields, intact

MODEL = "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.anthropic.claude-haiku-4-5-v1:0"
MODELS = {"bedrock": MODEL, "vertex": "claude-haiku-4-5@20251001"}
TEXT = "Caf\u00e9 is open until nine tonight."
STEPS = {
    "plain": {"text": TEXT, "calls": {"book": {"table": 4}}},
    "stream": {"text": TEXT, "calls": {"book": {"table": 4}}},
    "left": {"text": TEXT, "at_once": b"\n"},
    "dropped": {"text": TEXT, "drop": True},
    "throttled": {"text": TEXT, "exception": "throttlingException"},
}
NODE = """
import { Recorder } from "keelmark";
const [folder, cloud, url, model, ...ways] = process.argv.slice(1);
const { default: Client } = await import(`${folder}/${cloud}-sdk/index.mjs`);
const authClient = { getRequestHeaders: async () => new Headers({ authorization: "Bearer dummy" }) };
const bedrock = { awsAccessKey: "dummy", awsSecretKey: "dummy", awsRegion: "us-east-1" };
const options = cloud === "bedrock" ? bedrock : { region: "us-east5", projectId: "p", authClient };
for (const way of ways) {
  await new Recorder().session(way, { id: way }, async (s) => {
    const client = s.wrap(new Client({ ...options, baseURL: url, maxRetries: 0 }));
    const asked = { model, max_tokens: 9, messages: [{ role: "user", content: "Hello" }], stream: way !== "plain" };
    const reply = await client.messages.create(asked);
    if (asked.stream) for await (const event of reply) if (way === "left") break;
  }).catch(() => console.log(way));
}
"""


def in_python(recorder, cloud, url, ways):
    raised = []
    if cloud == "bedrock":
        bare = anthropic.AnthropicBedrock(aws_access_key=KEY, aws_secret_key=KEY, aws_region="us-east-1", base_url=url)
    else:
        bare = anthropic.AnthropicVertex(region="us-east5", project_id="p", access_token=KEY, base_url=url)
    asked = {"model": MODELS[cloud], "max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}
    for way in ways:
        try:
            with recorder.session(id=way) as s:
                reply = s.wrap(bare).with_options(max_retries=0).messages.create(**asked, stream=way != "plain")
                if way != "plain":
                    with reply:
                        next(reply) if way == "left" else list(reply)
        except Exception:
            raised.append(way)
    return raised


def in_node(recorder, cloud, url, ways):
    folder = tool("anthropic-clouds/node_modules/@anthropic-ai")
    return run_node(NODE, folder, cloud, url, MODELS[cloud], *ways, signing=False)[0].split()


@pytest.mark.parametrize("cloud", MODELS)
@pytest.mark.parametrize("run", [in_python, in_node])
def test_each_way_that_a_call_ends_reads_back(recorder, model, monkeypatch, cloud, run):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("METADATA_SERVER_DETECTION", "none")
    ways = [way for way in STEPS if cloud == "bedrock" or way != "throttled"]
    model.play(*[STEPS[way] for way in ways])
    assert run(recorder, cloud, model.url, ways) == ways[3:]
    for way in ways:
        assert fields(way, "llm.request", "model") == [MODELS[cloud]] and not intact(way).gaps
    for way in ("plain", "stream"):
        usage = {"input_tokens": 7, "output_tokens": 3}
        assert fields(way, "llm.response", "text", "usage", "partial") == [(TEXT, usage, None)]
        assert fields(way, "tool.call", "tool", "input") == [("book", {"table": 4})]
    for way in ways[2:]:
        (reply,) = events(way, "llm.response")
        assert reply["partial"] and reply["streamed"] and reply["text"] and TEXT.startswith(reply["text"])
        assert ("error" in reply) == (way != "left")
    if cloud == "bedrock":
        assert fields("throttled", "llm.response", "error") == ["throttlingException: Slow down."]
