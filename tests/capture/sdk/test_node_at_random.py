"""Drives the Node SDK with seeded odd values, streams and crash debris. Python checks what it wrote."""

import json
import os
import random
from pathlib import Path

from fuzz.mutations import mutate_bytes
from fuzz.writers import SEPARATOR, assert_whole, debris_seeds, leave_debris

from support.ledgers import records
from support.node import run_node
from support.sdk import events, intact, sent_bodies, stored

SEED, ROUNDS = map(int, os.environ.get("KEELMARK_NODE_FUZZ", "1,40").split(","))
PRELUDE = f"""
import assert from "node:assert/strict";
import fs from "node:fs";
import {{ Recorder }} from "keelmark";
const recorder = new Recorder(), rounds = {ROUNDS};
let state = {SEED};
const below = (limit) => (state = (state * 48271) % 2147483647) % limit, pick = (list) => list[below(list.length)];
"""
VALUES = """
const refuse = () => { throw new Error("refused"); };
const leaves = () => [
  undefined, null, NaN, -0, 1e21, -Infinity, 1n << 2000n, -(1n << 20000n), "a\\ud800", "\\n\\r\\0\\u2028\\\\\\"",
  "[{".repeat(200), "9".repeat(5000), Symbol("\\udc00"), refuse, new Date(NaN), /a\\n/u, Object(1n), Object(Symbol()),
  Buffer.from([255]), new DataView(new ArrayBuffer(3)), new BigInt64Array(2), new Float32Array([NaN]), new Array(3),
  new WeakMap(), [(function* () {})()], new Response("x"), Object.create(null), JSON.parse('{"__proto__":1}'),
  { toJSON: refuse }, { toJSON() { return this; } }, { toJSON: () => undefined }, { toJSON: 1 },
  { get field() { refuse(); } }, new Proxy({}, { ownKeys: refuse }), new Proxy([1], { get: refuse }),
  Object.assign(new Error(), { name: 1n, message: Symbol() }), new Error("\\ud800", { cause: new TypeError() }),
  new (class extends Error { static name = 1n; })(), Object.defineProperty(() => {}, "name", { value: Symbol() }),
];
function build(depth) {
  if (!below(depth + 1)) return pick(leaves());
  const [left, right] = [build(depth - 1), build(depth - 1)];
  return pick([
    () => [left, right], () => ({ "\\ud800": left, b: right }), () => new Map([[left, right]]), () => new Set([left]),
    () => new (class { left = left; })(), () => ({ toJSON: () => left }), () => new Error("", { cause: left }),
    (loop = [left]) => (loop.push(loop), loop), () => Array.from({ length: 49 }).reduce((inner) => [inner], left),
  ])();
}
await recorder.session("", { id: "s" }, async (s) => {
  const returns = s.recordTool((value) => value), throws = s.recordTool((value) => { throw value; });
  const yields = s.recordTool(function* (value) { yield value; return value; });
  for (let round = 0; round < rounds; round++) {
    const value = build(5);
    assert.ok(Object.is(returns(value), value) && Object.is([...yields(value)][0], value));
    try { throws(value); } catch (thrown) { assert.ok(Object.is(thrown, value)); }
    s.log(pick(["approval", "message", "config", "compaction", value]), value);
  }
});
"""
STREAMS = """
const { fetch } = recorder.session("", { id: "s" }).wrap({
  withOptions: (options) => options,
  fetch: async (_, { pieces, headers }) => new Response(ReadableStream.from(pieces), { headers }),
});
for (const [sent, reply] of JSON.parse(fs.readFileSync(process.argv[1]))) {
  const whole = Buffer.from(reply, "hex"), pieces = [];
  for (let at = 0; at < whole.length; ) pieces.push(new Uint8Array(whole.subarray(at, (at += below(60)))));
  const headers = { "content-type": pick(["text/event-stream", "application/json"]) };
  const options = { method: "POST", body: Buffer.from(sent, "hex"), headers, pieces };
  const response = await fetch("http://127.0.0.1/v1/messages", options);
  const seen = [];
  if (below(2)) seen.push(Buffer.from(await response.arrayBuffer()));
  else for await (const piece of response.body) seen.push(piece);
  assert.deepEqual(Buffer.concat(seen), whole);
}
"""
RESUME = """
for (let round = 0; round < rounds; round++) recorder.session("", { id: `s${round}` }).log(process.argv[1]);
"""


def mutated(seed, chance):
    for _ in range(chance.randrange(3)):
        seed = mutate_bytes(seed, chance)
    return seed


def test_odd_values_change_nothing_and_are_recorded_as_json():
    assert run_node(PRELUDE + VALUES, signing=False) == ("", "")
    assert [record.form for record in records(stored("s"))] == ["json"] * (2 + 7 * ROUNDS)
    assert len(events("s", "tool.result")) == 3 * ROUNDS and not intact("s").gaps


def test_damaged_requests_and_streams_pass_through_and_are_recorded_exactly():
    chance, messages, pairs = random.Random(SEED), [], []
    for number in range(ROUNDS):
        messages = [each for each in messages[-6:] if chance.random() < 0.9]
        messages.append({"role": "user", "content": f'caf\u00e9 \\ "{number % 3}" ' * chance.randrange(30)})
        request = {"system": "Be brief. " * 20, "messages": messages, "n": [1.5, None]}
        sent = json.dumps(request, ensure_ascii=False, indent=chance.choice([None, None, None, 1])).encode()
        event = b'{"choices":[{"delta":{"content":"\xe6\xbd\xae"}}]}'
        reply = chance.choice([event, b"data: %b\n\n" % event * 3 + b"data: [DONE]\n\n", b"[" * 121 + b"]" * 121])
        pairs.append((mutated(sent, chance), mutated(reply, chance)))
    Path("pairs.json").write_text(json.dumps([[sent.hex(), reply.hex()] for sent, reply in pairs]))
    assert run_node(PRELUDE + STREAMS, Path("pairs.json").absolute(), signing=False) == ("", "")
    replies = [record.payload() for record in records(stored("s")) if record.kind == "llm.response"]
    assert list(zip(sent_bodies("s"), replies)) == pairs
    assert len(events("s", "llm.response")) == ROUNDS
    assert {gap.kind for gap in intact("s").gaps} == {"unreadable_reply"}  # Some were damaged past decoding.


def test_a_session_resumes_whole_after_any_debris():
    run_node(PRELUDE + RESUME, "first", signing=False)
    chance, tails = random.Random(SEED), []
    for number in range(ROUNDS):
        tail, *files = (mutated(part, chance) for part in chance.choice(debris_seeds()).split(SEPARATOR))
        files[2:3] = [b"node\n"]
        tails.append(leave_debris(stored(f"s{number}"), SEPARATOR.join([tail.replace(b"\n", b""), *files])))
    assert run_node(PRELUDE + RESUME, "last", signing=False) == ("", "")
    for number, tail in enumerate(tails):
        assert_whole(stored(f"s{number}"), tail, "last")
