"""How an analysis learns of secrets, and keeps them out of what it cites."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from keelmark.forensics.decoding import View

Found = tuple[str, int, int, str]  # A secret's kind, start, end and value.


class Secrets(NamedTuple):
    """`mask` must keep lengths. The defaults know of no secret."""

    find: Callable[[str], Sequence[Found]] = lambda text: ()
    mask: Callable[[str], str] = str
    in_records: bool = True  # False if it is known that the records hold none, other than in an encoding.

    def encoded_in(self, views: list[View]) -> Iterator[Found]:
        """Those that show only once the text is decoded, each with its span in the text as recorded."""
        for view in views:
            for kind, start, end, value in self.find(view.text) if view.parent else ():
                first, last, encodings = view.source(start, end)
                if encodings:
                    yield kind, first, last, value

    def and_those_of(self, other_mask: Callable[[str], str]) -> Secrets:
        """Each mask sees the whole text, since neither would know a secret that the other had cut into."""

        def mask(text: str) -> str:
            own, other = self.mask(text), other_mask(text)
            if other in (text, own):
                return own
            return "".join(["*" if theirs == "*" else letter for letter, theirs in zip(own, other, strict=True)])

        return self if other_mask is str else self._replace(mask=mask)

    def hidden(self, text: str, views: list[View]) -> str:
        shown = self.mask(text)
        return starred(shown, self.encoded_in(views)) if len(views) > 1 else shown


def starred(text: str, secrets: Iterable[Found]) -> str:
    pieces: list[str] = []
    done = 0
    for start, end in sorted(secret[1:3] for secret in secrets):
        if end > done:
            pieces += text[done:start], "*" * (end - max(start, done))
            done = end
    return "".join([*pieces, text[done:]])
