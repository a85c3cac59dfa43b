"""How much the rules mask in real sessions, which are taken to hold no live secret."""

import re
import tarfile
from collections import Counter

from keelmark.masking.masker import Masker
from support.outside import shared

IDENTIFIERS = {
    "UUIDs": rb"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "call ids": rb"(?:toolu|call)_[A-Za-z0-9_]{16,}",
}


def wild_sessions(projects="*"):
    """Each as its records: its lines, or the whole of a document."""
    for path in sorted(shared("corpus/wild").glob(f"{projects}.tar.xz")):
        with tarfile.open(path, "r|xz") as archive:
            for member in filter(tarfile.TarInfo.isfile, archive):
                data = archive.extractfile(member).read()
                yield data.splitlines() if member.name.endswith(".jsonl") else [data]


def count_masking(projects="*"):
    """As if all were in one store. Returns the counts, and how often each stretch was masked."""
    store, counts, masked = Masker(), Counter(), Counter()
    could_give = store.worth_learning()
    holders = {
        hash(line) for lines in wild_sessions(projects) for line in lines if could_give(line) and store.learn(line)
    }
    could_hold = store.worth_masking()
    for lines in wild_sessions(projects):
        before = counts["masked lines"]
        for line in lines:
            spans = store.spans(line) if hash(line) in holders or could_hold(line) else []
            hidden = {at for span in spans for at in range(span.start, span.end)}
            masked.update(line[start:end] for start, end in {span[:2] for span in spans})
            counts.update({"lines": 1, "masked lines": bool(hidden), "bytes": len(line), "masked bytes": len(hidden)})
            for name, pattern in IDENTIFIERS.items() if hidden else ():
                counts[f"masked {name}"] += sum(
                    not hidden.isdisjoint(range(*m.span())) for m in re.finditer(pattern, line)
                )
        counts.update({"sessions": 1, "masked sessions": counts["masked lines"] > before})
    return counts, masked
