"""Bad bundles for the frozen vectors. Each has a valid manifest, so that only a deeper check can catch it."""

import re
import shutil

from support.anchoring import member, reseal

RECORDS = "records.jsonl"


def _edit(name, change):
    def edit(members):
        found = name if name in members else member(members, name)
        members[found] = change(members[found])

    return edit


def _edit_lines(change):
    return _edit(RECORDS, lambda records: b"".join(change(records.splitlines(keepends=True))))


def _flip(data):
    return data[:-5] + bytes([data[-5] ^ 1]) + data[-4:]


def _withhold_first(lines):
    return [re.sub(rb',"salt":.*', b',"withheld":"erased"}', lines[0]), *lines[1:]]


FORGERIES = {
    "bad-content": _edit(RECORDS, lambda records: records.replace(b"1 failed", b"0 failed")),
    "bad-time": _edit(RECORDS, lambda records: records.replace(b'"time":"2', b'"time":"1', 1)),
    "bad-cut": _edit_lines(lambda lines: lines[:-1]),
    "bad-order": _edit_lines(lambda lines: [lines[1], lines[0], *lines[2:]]),
    "bad-withholding": _edit_lines(_withhold_first),
    "bad-copies": _edit("copies.jsonl", lambda copies: copies.replace(b"GITHUB", b"GITLAB")),
    "bad-timestamp": _edit(".tsr", _flip),
    "bad-log": _edit(".heads", lambda heads: heads[:-179]),
    "newer-record": _edit(RECORDS, lambda records: records.replace(b'{"v":1,', b'{"v":999,', 1)),
}


def forge(store, folder):
    for name, edit in FORGERIES.items():
        forged = reseal(
            store, folder / "coding.zip", lambda members, edit=edit: (members.pop("verify.py"), edit(members))
        )
        shutil.copy(forged, folder / f"{name}.zip")
        yield name
