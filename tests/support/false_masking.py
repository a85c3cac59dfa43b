"""How much the rules mask in the corpus, which is taken to hold no live secret."""

import re
from collections import Counter

from keelmark.store.masking.masker import Masker
from support.outside import shared

IDENTIFIERS = {
    "hashes": rb"(?<![0-9a-f])(?:[0-9a-f]{64}|[0-9a-f]{40}|[0-9a-f]{32})(?![0-9a-f])",
    "UUIDs": rb"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "call ids": rb"(?:toolu|call)_[A-Za-z0-9_]{16,}",
}


def count_masking():
    """Each file is one session, and each of its lines a record. Returns the counts, and the values found."""
    counts, values = Counter(), {}
    for path in sorted(shared("corpus").rglob("*.json*")):
        lines, masker = path.read_bytes().split(b"\n"), Masker()
        for line in lines:
            masker.learn(line)
        values |= masker.values
        for line in filter(None, lines):
            hidden = {at for span in masker.spans(line) for at in range(span.start, span.end)}
            counts.update({"lines": 1, "masked lines": bool(hidden), "bytes": len(line), "masked bytes": len(hidden)})
            for name, pattern in IDENTIFIERS.items():
                for found in re.finditer(pattern, line):
                    counts.update({name: 1, f"masked {name}": not hidden.isdisjoint(range(*found.span()))})
    return counts, values
