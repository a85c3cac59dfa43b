"""What must stay the same about frozen evidence in every release. Wording is left out, since it may change."""

from collections import Counter
from hashlib import sha256

from keelmark.store.store import Store
from support.cli import keelmark, keelmark_json

VERDICT = ("verdict", "grade", "records", "bad_record", "signer", "proven_time")
CONTENT = ("message", "llm.request", "llm.response", "tool.call", "tool.result")


def _verdict(result):
    return {name: result[name] for name in VERDICT} | {
        "failed_checks": [check["name"] for check in result["checks"] if not check["ok"]],
        "withheld": dict(Counter(each["reason"] for each in result["withheld"])),
        "gaps": [gap["kind"] for gap in result["gaps"]],
    }


def observe_bundle(bundle, arguments):
    return _verdict(keelmark_json("verify", bundle, *arguments, status=None))


def observe_store(path, key):
    sessions = {}
    for result in keelmark_json("verify", "--all", "--key", key, "--store", path):
        name = result["session"]
        events = [each for each in keelmark_json("show", name, "--store", path) if each["kind"] in CONTENT]
        sessions[name] = _verdict(result) | {
            "lines_sha256": sha256(b"".join(Store(path).session(name).lines())).hexdigest(),
            "events": [
                f"{each['seq']} {each['kind']} {each.get('tool') or each.get('text', '')[:40]}" for each in events
            ],
        }
        if any(each["kind"] == "llm.request" for each in events):
            request = keelmark("request", name, "--store", path).stdout
            sessions[name]["last_request_sha256"] = sha256(request.encode()).hexdigest()
    return sessions
