"""Importing: OpenTelemetry and Numbat beside attestroot, every OTel form, and memory as a file grows."""

import gzip
import itertools
import json
import os
import random
import shutil

from benchmarks.harness import KEELMARK, PEERS, command, interleaved, peak_memory

WORDS = ["order", "refund", "parcel", "customer", "invoice", "late", "address", "the", "was", "sent", "to", "and"]
_folders = itertools.count()


def trace(number, random_source):
    """An agent's run of four turns: nine spans, and each request repeats the conversation so far."""

    def text(words):
        return " ".join(random_source.choices(WORDS, k=words))

    def span(step, name, attributes):
        start = (1_800_000_000 + number * 100 + step) * 10**9
        return {
            "traceId": f"{number + 1:032x}",
            "spanId": f"{number * 10 + step + 1:016x}",
            **({"parentSpanId": f"{number * 10 + 1:016x}"} if step else {}),
            "name": name,
            "startTimeUnixNano": str(start),
            "endTimeUnixNano": str(start + (5 if step else 900) * 10**8),
            "attributes": [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()],
        }

    history, spans = [{"role": "user", "parts": [{"type": "text", "content": text(40)}]}], []
    for turn in range(4):
        call = {"type": "tool_call", "id": f"call_{number}_{turn}", "name": "search", "arguments": {"query": text(5)}}
        reply, result = {"role": "assistant", "parts": [call]}, text(60)
        chat = {"operation.name": "chat", "provider.name": "openai", "request.model": "small"}
        chat |= {"input.messages": json.dumps(history), "output.messages": json.dumps([reply])}
        tool = {"operation.name": "execute_tool", "tool.name": "search", "tool.call.id": call["id"]}
        tool |= {"tool.call.arguments": json.dumps(call["arguments"]), "tool.call.result": result}
        for step, (name, fields) in enumerate([("chat small", chat), ("execute_tool search", tool)], 2 * turn + 1):
            spans.append(span(step, name, {f"gen_ai.{key}": value for key, value in fields.items()}))
        returned = {"type": "tool_call_response", "id": call["id"], "response": result}
        history += reply, {"role": "tool", "parts": [returned]}
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": "shop"}}]}
    return {"resource": resource, "scopeSpans": [{"spans": [*spans, span(0, "run", {})]}]}


def traces(count):
    random_source = random.Random(count)
    return (trace(number, random_source) for number in range(count))


def write_lines(path, rows):
    with open(path, "w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


def write_protobuf(path, groups):
    from base64 import b64encode

    from google.protobuf.json_format import ParseDict
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    for span in (span for group in groups for span in group["scopeSpans"][0]["spans"]):
        span |= {name: b64encode(bytes.fromhex(span[name])).decode() for name in span if name.endswith("Id")}
    path.write_bytes(ParseDict({"resourceSpans": groups}, TracesData()).SerializeToString())
    return path


def numbat_rows(count):
    endpoint = {"hostname": "shop", "os": "linux", "arch": "amd64", "username": "dev", "uid": "1000"}
    for number in range(count):
        row = {"schema_version": "0.3.0", "record_type": "event", "run_id": "scan", "endpoint": endpoint}
        row |= {"event_id": f"e{number}", "source_agent": "codex", "source_type": "hook", "confidence": "high"}
        row |= {"session_id": f"s{number % 20}", "timestamp": "2027-01-15T08:00:00Z", "event_type": "command.exec"}
        yield row | {
            "tool_call_id": f"c{number}",
            "command": f"cat {number}.txt",
            "evidence": {"artifact_type": "hook"},
        }


def run(bench):
    def ours(*arguments):
        store = bench.folder / f"store-{next(_folders)}"
        seconds = command(KEELMARK, "import", *arguments, "--store", store).seconds
        shutil.rmtree(store)
        return seconds

    def theirs(*arguments):
        home = bench.folder / f"peer-{next(_folders)}"
        settings = {**os.environ, "ATTESTROOT_HOME": str(home)}
        command(PEERS / "attestroot", "init", env=settings)
        seconds = command(PEERS / "attestroot", "import", *arguments, env=settings).seconds
        shutil.rmtree(home)
        return seconds

    def beside_peer(work, our_arguments, their_arguments, target=None):
        mine, peer = interleaved(3, lambda: ours(*our_arguments), lambda: theirs(*their_arguments))
        bench.compare(work, mine, "attestroot", peer, target=target)

    # attestroot reads only one OTLP JSON document, and only into one session. It signs nothing when it imports.
    whole = write_lines(bench.folder / "traces.json", [{"resourceSpans": list(traces(1000))}])
    small = write_lines(bench.folder / "trace.json", [{"resourceSpans": list(traces(1))}])
    as_one = ("otel", whole, "--session-id", "all")
    beside_peer("Import 9,000 OTel spans as one session", (whole, "--session", "all"), as_one, 2)
    beside_peer("Import them as 1,000 sessions (the peer: as one)", (whole,), as_one)
    beside_peer("Import 9 OTel spans", (small,), ("otel", small))
    records = write_lines(bench.folder / "numbat.ndjson", numbat_rows(10_000))
    beside_peer("Import 10,000 Numbat records", (records,), ("numbat", records), 2)

    lines = write_lines(bench.folder / "traces.jsonl", ({"resourceSpans": [each]} for each in traces(1000)))
    packed = bench.folder / "traces.jsonl.gz"
    packed.write_bytes(gzip.compress(lines.read_bytes(), 1))
    protobuf = write_protobuf(bench.folder / "traces.pb", list(traces(1000)))
    for form, path in (("JSON lines", lines), ("gzipped JSON lines", packed), ("protobuf", protobuf)):
        bench.measure(f"Import 9,000 OTel spans from {form}", ours(path, "--session", "all"))

    large = write_lines(bench.folder / "large.jsonl", ({"resourceSpans": [each]} for each in traces(10_000)))
    for spans, path in (("9,000", lines), ("90,000", large)):
        arguments = (KEELMARK, "import", path, "--session", "all", "--store", bench.folder / f"kept-{path.stem}")
        bench.measure(f"Memory to import {spans} OTel spans from JSON lines", peak_memory(*arguments), unit="B")
        bench.measure(f"Import those {spans} spans again", command(*arguments).seconds)
