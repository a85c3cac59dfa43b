"""Remembers the values that must be hidden, and overwrites them in any bytes, text or JSON value."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from keelmark.proof.errors import KeelmarkError
from keelmark.proof.lazy import lazy_pattern
from keelmark.store.masking.boundaries import is_whole
from keelmark.store.masking.detector import detect, is_suspect
from keelmark.store.masking.forms import base64_cores, readings, spellings
from keelmark.store.masking.overwrite import overwrite
from keelmark.store.masking.patterns import compile_re2, compile_set
from keelmark.store.masking.pieces import OPAQUE_MARK, WRAPPED_MARK, streamed_texts, unwrapped_texts
from keelmark.store.masking.rules.rule import starts_word
from keelmark.store.masking.settings import Settings, load_settings
from keelmark.store.masking.span import VAGUE_KINDS, Span

CHOSEN = "chosen"  # The kind of a value that the user named.
MIN_CHOSEN_CHARS = 3
MIN_SPREAD_BYTES = 6  # A shorter secret is masked only where a rule finds it.

# Masked where they are assigned, and not wherever else the word is used.
_COMMON_PASSWORDS = frozenset(
    b"password passwd secret postgres mysql mariadb mongodb rabbitmq redis docker admin administrator default example "
    b"testing development production localhost changeme 123456 12345678 ollama lm-studio test-key api-key".split()
)
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_KEY_BYTES = 12  # re2 looks for this much of each form, and a dictionary confirms the rest.
_CHOSEN_KEY_BYTES = 48  # Ordinary text, such as a path, has a start in common with much else.
_BASE64_LETTER = lazy_pattern(rb"[A-Za-z0-9+/_-]")
_STRUCTURE_BEFORE = lazy_pattern(rb'"(?:type|role|name|method|hook_event_name|tool_name|tool|kind|status)": ?"$')


class Secret(NamedTuple):
    """`start` and `end` count characters. `value` is the secret itself, however it was spelled there."""

    kind: str
    start: int
    end: int
    value: str

    def __repr__(self) -> str:
        return f"<{self.kind} at {self.start}>"


class _Form(NamedTuple):
    value: bytes
    is_base64: bool


def _to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _count_chars(data: bytes) -> int:
    """Those that begin in `data`. Decoding would take half of a surrogate pair for three."""
    return len(data.translate(None, _CONTINUATION_BYTES))


def _to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def _marked_part(found: Any) -> tuple[int, int]:
    """The first group that took part in a match, or else all of it."""
    group = next((number for number, text in enumerate(found.groups(), 1) if text is not None), 0)
    return found.start(group), found.end(group)


class Masker:
    """With `detects=False` it hides only the values that it is given."""

    def __init__(self, settings: Settings | None = None, *, detects: bool = True) -> None:
        self.detects = detects
        self.values: dict[bytes, str] = {}  # Each with its kind.
        self.settings = settings or (load_settings() if detects else Settings())
        self._own_rules = [(kind, compile_re2(pattern)) for kind, pattern in self.settings.rules]
        self._key_bytes = _KEY_BYTES if detects else _CHOSEN_KEY_BYTES
        self._forms: dict[bytes, _Form] = {}
        self._lengths: dict[bytes, set[int]] = defaultdict(set)  # Of the forms that start with each key.
        self.met: set[bytes] = set()  # The values that it has come across.
        self._indexed = 0
        self._whole = False
        self._keys: Any = None

    def choose(self, values: Iterable[str], *, whole: bool = False) -> None:
        """With `whole`, a value is not hidden where it is only part of a longer one."""
        self._whole = whole
        for value in values:
            if len(value.strip().strip("*")) < MIN_CHOSEN_CHARS:
                raise KeelmarkError(f"a value to hide needs at least {MIN_CHOSEN_CHARS} characters")
            self.values[value.encode("utf-8", "surrogateescape")] = CHOSEN

    def recall(self, values: dict[bytes, str]) -> None:
        """Take over secrets that were found earlier, unless the user has allowed them since."""
        allowed = self.settings.allowed
        for value, kind in values.items():
            if not (allowed and allowed.intersection(readings(value, ""))):
                self.values.setdefault(value, kind)

    def counts(self) -> dict[str, int]:
        """How many different values there are of each kind. One that the user named counts if it was met."""
        met = ((value, kind) for value, kind in self.values.items() if kind != CHOSEN or value in self.met)
        distinct = {value if kind == CHOSEN else readings(value, "")[-1]: kind for value, kind in met}
        return dict(Counter(distinct.values()).most_common())

    def learn(self, data: bytes) -> bool:
        """Remember the secrets that the rules find in `data`. True if there are any."""
        found = False
        for text in (data, *(joined.text for joined in streamed_texts(data))):
            for start, end, kind in self._detect(text):
                found = True
                if self.values.get(text[start:end], "password") in VAGUE_KINDS:
                    self.values[text[start:end]] = kind
        return found

    def _detect(self, data: bytes) -> Iterator[Span]:
        if not self.detects:
            return
        spans = detect(data)
        for kind, pattern in self._own_rules:
            spans += [Span(*_marked_part(found), kind) for found in pattern.finditer(data)]
        allowed = self.settings.allowed
        for span in spans:
            value = data[span.start : span.end]
            if value.strip(b"*") and not (allowed and allowed.intersection(readings(value, ""))):
                yield span

    def worth_learning(self) -> Callable[[bytes], object]:
        """A test that every record's line passes if `learn` could find something in its payload."""
        # The user's rules are written for payloads, and a line may spell one otherwise.
        return bool if self._own_rules else is_suspect

    def worth_masking(self) -> Callable[[bytes], object]:
        """A test that every record's line passes if a known value could be in it."""
        self._index()
        keys = [self._keys.pattern] if self._keys else []
        return compile_set([b"|".join([*keys, OPAQUE_MARK, WRAPPED_MARK])])

    def _index(self) -> None:
        if self._indexed == len(self.values):
            return
        for found, kind in list(self.values.items())[self._indexed :]:
            for value in [found] if kind == CHOSEN else readings(found, kind):
                if kind == CHOSEN or (len(value) >= MIN_SPREAD_BYTES and value.lower() not in _COMMON_PASSWORDS):
                    self._add_forms(base64_cores(value), _Form(found, True))
                    self._add_forms(spellings(value), _Form(found, False))
        self._indexed = len(self.values)
        if self._lengths:
            escaped = (re.sub(rb"\W", lambda char: b"\\x%02x" % char[0][0], key) for key in sorted(self._lengths))
            self._keys = compile_re2(b"|".join(escaped))

    def _add_forms(self, forms: set[bytes], form: _Form) -> None:
        for each in forms:
            self._forms[each] = form
            self._lengths[each[: self._key_bytes]].add(len(each))

    def _known(self, data: bytes) -> Iterator[tuple[Span, bytes]]:
        self._index()
        at = 0
        while self._keys and (key := self._keys.search(data, at)):
            start, shortest = key.span()  # Keys are sorted, so of those that fit, re2 took the shortest.
            at = start + 1
            keys = {data[start:end] for end in range(shortest, start + self._key_bytes + 1)}
            for length in sorted({n for each in keys for n in self._lengths.get(each, ())}, reverse=True):
                end = start + length
                form = self._forms.get(data[start:end]) if end <= len(data) else None
                if form and not self._is_coincidence(data, start, end, form):
                    at = max(at, end - _KEY_BYTES)
                    if form.is_base64:  # The letter on each side holds some of the value's bits.
                        start -= bool(start and _BASE64_LETTER.match(data, start - 1) and not starts_word(data, start))
                        end += bool(_BASE64_LETTER.match(data, end))
                    self.met.add(form.value)
                    yield Span(start, end, self.values[form.value]), form.value
                    break

    def _is_coincidence(self, data: bytes, start: int, end: int, form: _Form) -> bool:
        """A password that is a word or a number must not spoil the record's structure, or a hash."""
        found = data[start:end]
        if self._whole and self.values[form.value] == CHOSEN and not form.is_base64:
            before = re.sub(rb"\\[nrt]|%20", b" ", data[max(0, start - 8) : start])
            return not is_whole(*(each.decode(errors="replace") for each in (before, form.value, data[end : end + 8])))
        if self.values[form.value] == CHOSEN or len(found) > 24 or found != form.value:
            return False
        if found.isdigit():
            return not starts_word(data, start) or data[end : end + 1].isalnum()
        if not found.replace(b"_", b"").isalpha():
            return False
        end += len(data[end : end + 40]) - len(data[end : end + 40].lstrip(b"abcdefghijklmnopqrstuvwxyz_"))
        return data[end : end + 2] == b'":' or bool(_STRUCTURE_BEFORE.search(data[max(0, start - 24) : start]))

    def spans(self, data: bytes) -> list[Span]:
        """Where `data` holds a known value, or one that a rule finds. They may overlap."""
        spans = self._plain_spans(data)
        for joined in streamed_texts(data):
            spans += joined.split(self._plain_spans(joined.text))
        return sorted(set(spans))

    def _plain_spans(self, data: bytes) -> list[Span]:
        spans = [*self._detect(data), *(span for span, _ in self._known(data))]
        for joined in unwrapped_texts(data) if self._keys else ():
            spans += joined.split([span for span, _ in self._known(joined.text)])
        return spans

    def find(self, text: str) -> list[Secret]:
        """The secrets in `text`, in order and without overlaps."""
        data = _to_bytes(text)
        found = [*self._known(data), *((span, data[span.start : span.end]) for span in self._detect(data))]
        for joined in unwrapped_texts(data) if self._keys else ():
            for span, value in self._known(joined.text):
                parts = list(joined.split([span]))
                found.append((Span(parts[0].start, parts[-1].end, span.kind), value))
        found.sort(key=lambda each: (each[0].start, -each[0].end, each[0].kind in VAGUE_KINDS))
        secrets: list[Secret] = []
        done = chars = 0
        for (start, end, kind), value in found:
            if start >= done:
                first = chars + _count_chars(data[done:start])
                done, chars = end, first + _count_chars(data[start:end])
                secrets.append(Secret(kind, first, chars, readings(value, "")[-1].decode(errors="replace")))
        return secrets

    def text(self, text: str) -> str:
        data = _to_bytes(text)
        spans = self.spans(data)
        return _to_text(overwrite(data, spans)) if spans else text

    def value(self, value: Any) -> Any:
        """Any JSON value. One that holds no secret is returned as it is."""
        if isinstance(value, str):
            return self.text(value)
        data = _to_bytes(json.dumps(value, ensure_ascii=False))
        spans = self.spans(data)
        return json.loads(_to_text(overwrite(data, spans, is_json=True))) if spans else value
