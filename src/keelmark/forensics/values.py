"""Picks the values out of a call's arguments."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from keelmark.forensics.actions import CHANGE, FETCH, INSTALL, NO_EFFECT, RUN, SEND, WRITE, effect_of
from keelmark.forensics.decoding import views_of
from keelmark.forensics.documents import Document, fields_of
from keelmark.forensics.results import FieldPath
from keelmark.forensics.shell import Command, simple_commands
from keelmark.proof.lazy import lazy_pattern

MAX_WHOLE_CHARS = 300  # A longer argument is followed in parts.
_MANY_VALUES = 1000
_PASSAGE = lazy_pattern(r"\w[^\n]{39}\S{0,40}(?<=\w)")
_PHRASE = lazy_pattern(r"\w[^\n]{13}\S{0,40}(?<=\w)")

COMMAND_FIELDS = frozenset({"command", "cmd", "commands", "script", "shell_command", "commandLine", "chars"})
_KNOWN_ENDINGS = (
    "com|org|net|edu|gov|io|co|dev|app|ai|cloud|info|biz|xyz|me|tech|site|online|top|us|uk|de|fr|es|nl|ru|cn|jp|br|eu"
    "|ca|au|ch|example|invalid|internal|onion"
)
_LABEL = r"[^\W_](?:[\w-]{0,62})"
_VERSION = r"v?\d+\.\d+(?:\.\d+)?(?![\w.])"  # `left-pad@1.3.0` is no address.
_PATTERNS = {
    "url": r"[a-zA-Z][a-zA-Z0-9+]{1,15}://[^\s\"'<>`\\|\u3000-\u303f\uff00-\uffef]{0,2000}[\w/=]",
    "email": rf"\w[\w.+%-]{{0,63}}@(?!{_VERSION}){_LABEL}(?:\.{_LABEL}){{1,8}}",
    "ip": r"\d{1,3}(?:\.\d{1,3}){3}(?!\.?\w)|(?:[0-9a-f]{1,4}:){2,6}(?::[0-9a-f]{1,4}){1,5}(?![\w:])",
    "host": rf"(?:{_LABEL}\.){{1,8}}(?:{_KNOWN_ENDINGS})(?![\w(-]|\.\w)",
    "account": r"[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?(?!\w)|0x[0-9a-fA-F]{40}(?!\w)"
    r"|(?:bc1|tb1)[a-z0-9]{20,60}(?!\w)|\d{4}(?:[ -]\d{4}){2,3}(?![\w-])",
    "phone": r"\+\d[\d ().-]{6,18}\d(?!\w)|\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}(?![\w-])",
    "path": r"[A-Za-z]:\\[\w.\\-]{1,400}|(?:~|\.{1,2}|[\w.-]{1,100})?(?:/[\w.@+-]{1,200}){1,40}(?<!\.)/?"
    r"|(?<![)}`])\.[a-z][\w.-]{1,40}(?<!\.)(?!\()|[\w-]{1,100}(?:\.[\w-]{1,40}){0,3}\.(?:py|[jt]sx?|sh|md|txt|json|ya?ml|toml"
    r"|csv|pdf|go|rs|java|html|css|sql|xlsx?|docx?|zip|gz|cfg|ini|conf|log|pem|key|db)(?![\w(])",
    "identifier": r"#?(?=[\w-]{0,200}\d)\w[\w-]{3,200}\w",
}
# The look-ahead passes over plain words without trying each pattern on them.
_TYPED = lazy_pattern(
    r"(?:(?<![\w./-])|(?<=[)}`]\.))(?![a-zA-Z]*+(?:[\s,;)=\"']|$))(?:"
    + "|".join(f"(?P<{k}>{each})" for k, each in _PATTERNS.items())
    + ")"
)
_CHANGES_TABLE = lazy_pattern(
    r"""(?i)\s*(?:(?:drop|alter|truncate) (?:table|database|schema)(?: if exists)?|delete from|insert into"""
    r"""|update(?= \S+ set ))\s+["`]?([\w.]{2,200})"""
)
_NUMBER = lazy_pattern(r"-?\d{1,6}(?:\.\d+)?")
_VERSIONED = lazy_pattern(r"@?[a-zA-Z][\w./-]+(?:@|[=>~]=)(?:[\^~v]?\d[\w.]*|latest)")
_COMPOUND = lazy_pattern(r"[@#]\w[\w./-]+|[^\W_]++(?:[_./:-]++[^\W_]++)++")
_ABOUT_A_COMMAND = ("description", "workdir", "cwd", "justification", "timeout", "timeout_ms")
_ANY_HOST = lazy_pattern(rf"(?:{_LABEL}\.){{1,8}}[a-z]{{2,24}}(?::\d+)?")
_NAME = lazy_pattern(
    r"(?<![\w./@-])(?=[\w-]{6})([A-Za-z][A-Za-z0-9]*+(?:[_-][A-Za-z0-9]++)++|[A-Z]{6,}+)(?![\w@-]|\.\w)"
)
_OPERAND_PART = lazy_pattern(r"(?<![\w.-])(?=[\w.-]{5})[A-Za-z0-9]++(?:[_.-][A-Za-z0-9]++)++(?![\w@-])")
_MANIFEST = lazy_pattern(
    r"(?:package\.json|requirements[\w-]*\.txt|pyproject\.toml|Cargo\.toml|go\.mod|Gemfile|composer\.json)(?:[\0\n]|$)"
)
_PACKAGE = lazy_pattern(
    r"""(?m)(?:^[+ \t]*(?:gem |require )?["']?|["'])(@?[a-zA-Z][\w./-]{2,100}+)"""
    r"""(?=["']: ?"[\^~>*l]|["']: ?"\d| ?[=~><]=| = ["{][\^~\d ]| v\d|["']?,?$)"""
)
_FIELD_KINDS = [
    (kind, lazy_pattern(rf"(?i)(?:^|_)(?:{names})(?:_?(?:name|number|no|id|address))?s?$"))
    for kind, names in (
        ("package", "package|dependency|library|module|image|plugin|extension"),
        ("account", "account|iban|wallet|routing|card|beneficiary|payee"),
        ("phone", "phone|mobile|tel|fax|msisdn"),
        ("path", "path|file|directory|folder|dir"),
        ("host", "host|domain|server"),
    )
]


class Value(NamedTuple):
    text: str
    kind: str
    path: FieldPath
    start: int  # In the text of the call's document.
    end: int
    effect: str  # Of the call, or of the one command in it that holds the value.
    alone: bool  # It is a whole argument or operand, not a part of some longer text.
    encodings: tuple[str, ...] = ()  # What the call wrapped it in.
    minor: bool = False  # Worth reporting only if it came from somewhere.

    def holds(self, other: Value) -> bool:
        """Of two values in one call."""
        return self.start <= other.start and other.end <= self.end


def values_of(call: Document) -> list[Value]:
    """Spans are found within each field, and then moved to their place in the call's text."""
    effect, position = effect_of(call.tool), 0
    found: list[Value] = []
    manifest = effect == WRITE and _MANIFEST.search(call.text, 0, 4000)
    for path, text, is_key in fields_of(call.event.data.get("input"), ("input",)):
        base, position = position, position + len(text) + 1
        if len(text) < 2 or (is_key and "@" not in text and "/" not in text):
            continue
        name = field_name(path)
        if effect == RUN and name in _ABOUT_A_COMMAND:
            values = _in_text(text, path, name, NO_EFFECT, False)
        elif name in COMMAND_FIELDS or (effect == RUN and name == "input" and "\n" not in text):
            values = list(_in_command(text, path, call))
        elif name in ("sql", "query", "statement") and (changed := _CHANGES_TABLE.match(text)):
            values = _in_text(text, path, name, CHANGE, False)
            values.append(Value(changed[1], "identifier", path, *changed.span(1), CHANGE, True))
        else:
            values = _in_text(text, path, name, effect, bool(manifest and not _MANIFEST.search(text[-30:])))
        if len(values) > _MANY_VALUES:
            values = _without_repeats(values)
        for text, kind, _, start, end, does, alone, encodings, minor in values:
            found.append(Value(text, kind, path, base + start, base + end, does, alone, encodings, minor))
    return found


def _without_repeats(values: list[Value]) -> list[Value]:
    """A generated file may hold one identifier thousands of times, and only its first use is ever reported."""
    first: dict[object, Value] = {}
    for value in values:
        repeatable = value.kind == "identifier"
        first.setdefault((value.text, value.effect, value.alone, value.encodings) if repeatable else value, value)
    return list(first.values())


def field_name(path: FieldPath) -> str:
    name = path[-1]
    return name if isinstance(name, str) else field_name(path[:-1])


def _in_text(text: str, path: FieldPath, name: str, effect: str, in_manifest: bool) -> list[Value]:
    whole = text.strip()
    start = text.find(whole[:1])
    short = len(whole) <= MAX_WHOLE_CHARS and "\n" not in whole
    kind = _kind_of(whole, name, effect) if short else "passage"
    found = [Value(whole, kind, path, start, start + len(whole), effect, short)] if short or len(whole) < 80 else []
    if kind in ("text", "passage"):
        found += _typed(text, path, effect, alone=short and _names_a_destination(name))
        if len(whole) >= 40:
            parts = (_PHRASE if len(whole) <= MAX_WHOLE_CHARS else _PASSAGE).finditer(text)
            found += [Value(part[0], "passage", path, *part.span(), effect, False) for part in parts]
    if effect and (in_manifest or kind in ("text", "passage")) and len(text) <= 4 * MAX_WHOLE_CHARS:
        taken = () if in_manifest else {value.start for value in found if value.kind not in ("text", "passage")}
        found += [value for value in _names(text, path, effect, in_manifest) if value.start not in taken]
    return found + _encoded(text, path, effect)


@lru_cache(maxsize=1024)
def _names_a_destination(name: str) -> bool:
    return bool(
        re.search(r"(?i)(?:^|_)(?:to|b?cc|args?|argv)$|recipient|url|address|attendee|invitee|dest|emails", name)
    )


@lru_cache(maxsize=1024)
def _kind_named_by(field: str) -> str:
    return next((kind for kind, pattern in _FIELD_KINDS if pattern.search(field)), "")


def _kind_of(text: str, name: str, effect: str) -> str:
    typed, named = _TYPED.match(text), _kind_named_by(name)
    kind = (typed.lastgroup or "") if typed and typed.end() == len(text) else ""
    if kind in ("url", "email", "ip"):
        return kind
    if named and (any(map(str.isdigit, text)) if named in ("account", "phone") else " " not in text or named == "path"):
        return named
    if " " in text:
        return kind or "text"
    if _NUMBER.fullmatch(text):
        return "number"
    if effect == INSTALL or (not kind and _VERSIONED.fullmatch(text)):
        return "package"
    if not kind and typed and typed.lastgroup == "host":
        return "url"
    return kind or ("identifier" if _COMPOUND.fullmatch(text) else "text")


def _typed(text: str, path: FieldPath, effect: str, alone: bool, start: int = 0, end: int = -1) -> Iterator[Value]:
    for match in _TYPED.finditer(text, start, len(text) if end < 0 else end):
        yield Value(match[0], match.lastgroup or "", path, *match.span(), effect, alone)


def count_of_kind(text: str, kind: str) -> int:
    """How many different values of a kind a text holds."""
    return len({match[0].lower() for match in _TYPED.finditer(text) if match.lastgroup == kind})


def _in_command(script: str, path: FieldPath, call: Document) -> Iterator[Value]:
    commands = simple_commands(script)
    if isinstance(path[-1], int) and " " not in script:  # One word of an argument vector.
        vector = call.event.data
        for part in path[:-1]:
            vector = vector[part]  # type: ignore[index]
        line = simple_commands(" ".join(map(str, list(vector)[:50])))
        yield from _in_text(script, path, "", line[0].effect if line and path[-1] else NO_EFFECT, False)
        return
    effects = [command.effect for command in commands]
    piped = FETCH in effects and re.search(r"\|\s*(?:sudo +)?(?:\w*sh|python3?)\b", script)
    if len(commands) > 1 and len(script) <= MAX_WHOLE_CHARS:
        effect = RUN if piped else next(filter(None, effects), NO_EFFECT)
        yield Value(script.strip(), "command", path, script.find(script.strip()), len(script.rstrip()), effect, True)
    for command in commands:
        effect = RUN if piped and command.effect else command.effect
        text = re.sub(r"(?:\s[0-9]?>(?:&[0-9]|\s?/dev/null)){1,2}$", "", script[command.start : command.end])
        if len(text) <= MAX_WHOLE_CHARS and (len(commands) == 1 or command.operands):
            yield Value(text, "command", path, command.start, command.start + len(text), effect, True)
        for start, end in command.packages:
            yield Value(script[start:end], "package", path, start, end, effect, True)
        taken = {start for start, _ in command.packages}
        for value in _typed(script, path, effect, True, command.start, command.end):
            if value.start not in taken:
                yield value
        if effect and len(text) <= 4 * MAX_WHOLE_CHARS:
            yield from _operands(script, command, path, effect)
    yield from _encoded(script, path, next(filter(None, effects), NO_EFFECT))


def _operands(script: str, command: Command, path: FieldPath, effect: str) -> Iterator[Value]:
    """Each operand, and the names inside it, such as the host in `kim@host:/srv` or the branch in `HEAD:fix`."""
    for number, (start, end) in enumerate(command.operands):
        word = script[start:end]
        if (
            5 <= len(word) <= MAX_WHOLE_CHARS
            and (number or not word.isalpha())
            and (start, end) not in command.packages
        ):
            kind = "word" if word.isalpha() else "text" if " " in word else _kind_of(word, "", NO_EFFECT)
            yield Value(
                word, "identifier" if kind == "text" and " " not in word else kind, path, start, end, effect, True
            )
    for part in _OPERAND_PART.finditer(
        script, command.operands[0][0] if command.operands else command.end, command.end
    ):
        kind = "host" if _ANY_HOST.fullmatch(part[0]) and script[part.start() - 1] in "@=/" else "identifier"
        if kind == "identifier" or effect in (SEND, FETCH, CHANGE):
            yield Value(part[0], kind, path, *part.span(), effect, effect != WRITE, minor=True)


def _names(text: str, path: FieldPath, effect: str, in_manifest: bool) -> Iterator[Value]:
    """Compound names in a short text, such as a package in a list of dependencies."""
    for name in (_PACKAGE if in_manifest else _NAME).finditer(text):
        kind, does = ("package", INSTALL) if in_manifest else ("identifier", effect)
        yield Value(name[1], kind, path, *name.span(1), does, in_manifest, minor=True)


def _encoded(text: str, path: FieldPath, effect: str) -> list[Value]:
    """Values that the call itself wraps in an encoding."""
    found: dict[str, Value] = {}
    for view in views_of(text):
        if view.parent is None:
            continue
        spans = [(*match.span(), match.lastgroup or "") for match in _TYPED.finditer(view.text)]
        if view.encoding and not any(end - start == len(view.text.strip()) for start, end, _ in spans):
            parts = [part.span() for part in _PASSAGE.finditer(view.text)]
            whole = len(view.text) <= MAX_WHOLE_CHARS
            spans += [(0, len(view.text), "text")] if whole else [(*span, "passage") for span in parts]
        for start, end, kind in spans:
            value = view.text[start:end].strip()
            first, last, encodings = view.source(start, end)
            if encodings and "look-alike" not in encodings and value not in found:
                alone = last - first == len(text)
                found[value] = Value(value, kind, path, first, last, effect, alone, tuple(encodings))
    return list(found.values())


def parts_of(value: Value) -> list[Value]:
    """What to look for if the whole value appeared nowhere, best first. The model may have completed it."""
    if value.kind in ("identifier", "text", "passage", "command"):
        return []
    text, spans = value.text, []
    if value.kind == "url":
        url = re.match(r"(?:[\w+]+://)?(?:[^/@]*@)?((?:www\.)?([^/:?#]*))[^?#]*", text)
        assert url
        page = len(url[0].rstrip("/"))
        spans = [(0, page, "url"), (url.start(1), len(text), "url"), (url.start(2), page, "url")]
        if text.count("/", url.end(1), page) > 1:
            spans.append((url.start(2), text.rfind("/", 0, page), "url"))
        spans.append((*url.span(2), "ip" if url[2].replace(".", "").isdigit() else "host"))
    elif value.kind == "email" and value.alone and field_name(value.path) in COMMAND_FIELDS:  # As in `ssh kim@host`.
        spans = [(text.index("@") + 1, len(text), "ip" if text[-1].isdigit() else "host")]
    elif value.kind == "host" and text.count(".") > 1 and text.index(".") >= 16:  # Data, sent as a sub-domain.
        spans = [(text.index(".") + 1, len(text), "host")]
    elif value.kind == "path":
        cuts = [match.end() for match in re.finditer(r"[/\\](?=.)", text)][-4:]
        spans = [(cut, len(text), "path") for cut in cuts if "/" in text[cut:-1] or "." in text[cut:]]
    elif value.kind == "phone" and text.startswith("+"):
        digits = [match.start() for match in re.finditer(r"\d", text)]
        spans = [(start, len(text), "phone") for start in digits[1:4] if len(digits) >= 10]
    elif value.kind == "number" and text.endswith(".0"):
        spans = [(0, len(text) - 2, "number")]
    elif value.kind == "package" and (name := re.match(r"@?[\w./-]+", text)):
        spans = [(0, name.end(), "package")]
    return [_part(value, *span) for span in dict.fromkeys(spans) if 1 < span[1] - span[0] < len(text)]


def with_carried(values: list[Value]) -> list[Value]:
    """Adds the values in the query of each URL."""
    carried = [
        _part(value, *match.span(1), _kind_of(match[1], "", NO_EFFECT))._replace(alone=False)
        for value in values
        if value.kind == "url"
        for match in re.finditer(r"[?&#][\w.-]*=([^&#]{4,})", value.text)
    ]
    return values + carried if carried else values


def _part(value: Value, start: int, end: int, kind: str) -> Value:
    if value.encodings:
        return value._replace(text=value.text[start:end], kind=kind)
    return value._replace(text=value.text[start:end], kind=kind, start=value.start + start, end=value.start + end)
