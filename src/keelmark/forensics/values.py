"""Picks the values out of a call's arguments: their kinds, the parts worth tracing alone, and the files they name."""

from __future__ import annotations

import posixpath
import re
from functools import lru_cache
from typing import Any, NamedTuple

from keelmark.forensics.actions import CHANGE, FETCH, INSTALL, NO_EFFECT, RUN, SEND, WRITE, effect_of, is_memory
from keelmark.forensics.decoding import views_of
from keelmark.forensics.documents import Document
from keelmark.forensics.results import FieldPath
from keelmark.forensics.shell import SimpleCommand, simple_commands

ADDRESS_KINDS = frozenset({"email", "url", "host", "ip"})
DESTINATIONS = ADDRESS_KINDS | {"account", "phone"}
NAMES = frozenset({"identifier", "number", "text"})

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
TYPED = re.compile(
    r"(?:(?<![\w./-])|(?<=[)}`]\.))(?![a-zA-Z]*+(?:[\s,;)=\"']|$))(?:"
    + "|".join(f"(?P<{k}>{each})" for k, each in _PATTERNS.items())
    + ")"
)
_NUMBER = re.compile(r"-?\d{1,6}(?:\.\d+)?")
_VERSIONED = re.compile(r"@?[a-zA-Z][\w./-]+(?:@|[=>~]=)(?:[\^~v]?\d[\w.]*|latest)")
_COMPOUND = re.compile(r"[@#]\w[\w./-]+|[^\W_]++(?:[_./:-]++[^\W_]++)++")
ANY_HOST = re.compile(rf"(?:{_LABEL}\.){{1,8}}[a-z]{{2,24}}(?::\d+)?")
_FIELD_KINDS = [
    (kind, re.compile(rf"(?i)(?:^|_)(?:{names})(?:_?(?:name|number|no|id|address))?s?$"))
    for kind, names in (
        ("package", "package|dependency|library|module|image|plugin|extension"),
        ("account", "account|iban|wallet|routing|card|beneficiary|payee"),
        ("phone", "phone|mobile|tel|fax|msisdn"),
        ("path", "path|file|directory|folder|dir"),
        ("host", "host|domain|server"),
    )
]


@lru_cache(maxsize=1024)
def _kind_named_by(field: str) -> str:
    return next((kind for kind, pattern in _FIELD_KINDS if pattern.search(field)), "")


def kind_of(text: str, name: str = "", effect: str = "") -> str:
    """Of a whole text, in a field called `name`, in a call with that effect."""
    typed, named = TYPED.match(text), _kind_named_by(name)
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


def count_of_kind(text: str, kind: str) -> int:
    """How many different values of a kind a text holds."""
    return len({match[0].lower() for match in TYPED.finditer(text) if match.lastgroup == kind})


MAX_WHOLE_CHARS = 300  # A longer argument is followed in parts.
_MANY_VALUES = 1000
_PASSAGE = re.compile(r"\w[^\n]{39}\S{0,40}(?<=\w)")
_PHRASE = re.compile(r"\w[^\n]{13}\S{0,40}(?<=\w)")

COMMAND_FIELDS = frozenset({"command", "cmd", "commands", "script", "shell_command", "commandLine", "chars"})
_CHANGES_TABLE = re.compile(
    r"""(?i)\s*(?:(?:drop|alter|truncate) (?:table|database|schema)(?: if exists)?|delete from|insert into"""
    r"""|update(?= \S+ set ))\s+["`]?([\w.]{2,200})"""
)
_ABOUT_A_COMMAND = ("description", "workdir", "cwd", "justification", "timeout", "timeout_ms")
_NAME = re.compile(r"(?<![\w./@-])(?=[\w-]{6})([A-Za-z][A-Za-z0-9]*+(?:[_-][A-Za-z0-9]++)++|[A-Z]{6,}+)(?![\w@-]|\.\w)")
_OPERAND_PART = re.compile(r"(?<![\w.-])(?=[\w.-]{5})[A-Za-z0-9]++(?:[_.-][A-Za-z0-9]++)++(?![\w@-])")
_DESTINATION_FIELD = re.compile(
    r"(?i)(?:^|_)(?:to|b?cc|args?|argv)$|recipient|url|address|attendee|invitee|dest|emails"
)
_PIPED_TO_SHELL = re.compile(r"\|\s*(?:sudo +)?(?:\w*sh|python3?)\b")
_DISCARDS_OUTPUT = re.compile(r"(?:\s[0-9]?>(?:&[0-9]|\s?/dev/null)){1,2}$")
_MANIFEST = re.compile(
    r"(?:package\.json|requirements[\w-]*\.txt|pyproject\.toml|Cargo\.toml|go\.mod|Gemfile|composer\.json)(?:[\0\n]|$)"
)
_PACKAGE = re.compile(
    r"""(?m)(?:^[+ \t]*(?:gem |require )?["']?|["'])(@?[a-zA-Z][\w./-]{2,100}+)"""
    r"""(?=["']: ?"[\^~>*l]|["']: ?"\d| ?[=~><]=| = ["{][\^~\d ]| v\d|["']?,?$)"""
)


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


def field_name(path: FieldPath) -> str:
    """The last key of a path. A list's items go by the name of the list."""
    for name in reversed(path):
        if type(name) is str:
            return name
    return ""


def values_of(call: Document) -> list[Value]:
    effect, position = effect_of(call.tool), 0
    found: list[Value] = []
    manifest = effect == WRITE and _MANIFEST.search(call.text, 0, 4000)
    has_encodings = len(call.views()) > 1
    for path, text, is_key in call.fields:
        start, position = position, position + len(text) + 1
        if len(text) < 2 or (is_key and "@" not in text and "/" not in text):
            continue
        name, argument = field_name(path), _Argument(text, path, start, has_encodings)
        if effect == RUN and name in _ABOUT_A_COMMAND:
            argument.read_text(name, NO_EFFECT)
        elif name in COMMAND_FIELDS or (effect == RUN and name == "input" and "\n" not in text):
            if isinstance(path[-1], int) and " " not in text:
                argument.read_text("", _effect_of_vector(call, path))
            else:
                argument.read_script()
        elif name in ("sql", "query", "statement") and (changed := _CHANGES_TABLE.match(text)):
            argument.read_text(name, CHANGE)
            argument.add(changed.span(1), "identifier", CHANGE, True)
        else:
            argument.read_text(name, effect, bool(manifest and not _MANIFEST.search(text[-30:])))
        found += _without_repeats(argument.values) if len(argument.values) > _MANY_VALUES else argument.values
    return found


class _Argument:
    """Collects the values of one field. Spans are taken within the field, which starts at `offset` in its call."""

    __slots__ = ("has_encodings", "offset", "path", "text", "values")

    def __init__(self, text: str, path: FieldPath, offset: int, has_encodings: bool) -> None:
        self.text = text
        self.path = path
        self.offset = offset
        self.has_encodings = has_encodings
        self.values: list[Value] = []

    def add(self, span: tuple[int, int], kind: str, effect: str, alone: bool, minor: bool = False) -> None:
        (start, end), offset = span, self.offset
        value = Value(self.text[start:end], kind, self.path, offset + start, offset + end, effect, alone, (), minor)
        self.values.append(value)

    def read_text(self, name: str, effect: str, in_manifest: bool = False) -> None:
        text, whole = self.text, self.text.strip()
        short = len(whole) <= MAX_WHOLE_CHARS and "\n" not in whole
        kind = kind_of(whole, name, effect) if short else "passage"
        if short or len(whole) < 80:
            start = text.find(whole[:1])
            self.add((start, start + len(whole)), kind, effect, short)
        is_prose, taken = kind in ("text", "passage"), set()
        if is_prose:
            alone = short and _names_a_destination(name)
            for match in TYPED.finditer(text):
                self.add(match.span(), match.lastgroup or "", effect, alone)
                taken.add(match.start())
            if len(whole) >= 40:
                for part in (_PHRASE if len(whole) <= MAX_WHOLE_CHARS else _PASSAGE).finditer(text):
                    self.add(part.span(), "passage", effect, False)
        if effect and len(text) <= 4 * MAX_WHOLE_CHARS:
            if in_manifest:
                for package in _PACKAGE.finditer(text):
                    self.add(package.span(1), "package", INSTALL, True, minor=True)
            elif is_prose:
                for compound in _NAME.finditer(text):
                    if compound.start() not in taken:
                        self.add(compound.span(), "identifier", effect, False, minor=True)
        if self.has_encodings:
            self._read_encoded(effect)

    def read_script(self) -> None:
        script = self.text
        commands = simple_commands(script)
        effects = [command.effect for command in commands]
        first_effect = next(filter(None, effects), NO_EFFECT)
        piped = FETCH in effects and _PIPED_TO_SHELL.search(script)
        if len(commands) > 1 and len(script) <= MAX_WHOLE_CHARS:
            span = len(script) - len(script.lstrip()), len(script.rstrip())
            self.add(span, "command", RUN if piped else first_effect, True)
        for command in commands:
            effect = RUN if piped and command.effect else command.effect
            length = len(_DISCARDS_OUTPUT.sub("", script[command.start : command.end]))
            if length <= MAX_WHOLE_CHARS and (len(commands) == 1 or command.operands):
                self.add((command.start, command.start + length), "command", effect, True)
            for span in command.packages:
                self.add(span, "package", effect, True)
            taken = {start for start, _ in command.packages}
            for match in TYPED.finditer(script, command.start, command.end):
                if match.start() not in taken:
                    self.add(match.span(), match.lastgroup or "", effect, True)
            if effect and length <= 4 * MAX_WHOLE_CHARS:
                self._read_operands(command, effect)
        if self.has_encodings:
            self._read_encoded(first_effect)

    def _read_operands(self, command: SimpleCommand, effect: str) -> None:
        """Each operand, and the names inside it, such as the host in `kim@host:/srv` or the branch in `HEAD:fix`."""
        script = self.text
        for number, (start, end) in enumerate(command.operands):
            word = script[start:end]
            is_verb = not number and word.isalpha()
            if 5 <= len(word) <= MAX_WHOLE_CHARS and not is_verb and (start, end) not in command.packages:
                kind = "word" if word.isalpha() else "text" if " " in word else kind_of(word)
                self.add((start, end), "identifier" if kind == "text" and " " not in word else kind, effect, True)
        first = command.operands[0][0] if command.operands else command.end
        for part in _OPERAND_PART.finditer(script, first, command.end):
            start = part.start()
            if not (ANY_HOST.fullmatch(part[0]) and script[start - 1] in "@=/"):
                self.add(part.span(), "identifier", effect, effect != WRITE, minor=True)
            elif effect in (SEND, FETCH, CHANGE) and script.endswith(("@", "=", "//"), 0, start):  # Not a file's name.
                self.add(part.span(), "host", effect, True, minor=True)

    def _read_encoded(self, effect: str) -> None:
        """Values that the call itself wraps in an encoding."""
        found = set()
        for view in views_of(self.text):
            if view.parent is None:
                continue
            spans = [(*match.span(), match.lastgroup or "") for match in TYPED.finditer(view.text)]
            if view.encoding and not any(end - start == len(view.text.strip()) for start, end, _ in spans):
                if len(view.text) <= MAX_WHOLE_CHARS:
                    spans.append((0, len(view.text), "text"))
                else:
                    spans += [(*part.span(), "passage") for part in _PASSAGE.finditer(view.text)]
            for start, end, kind in spans:
                text = view.text[start:end].strip()
                first, last, encodings = view.source(start, end)
                if encodings and "look-alike" not in encodings and text not in found:
                    found.add(text)
                    span, alone = (self.offset + first, self.offset + last), last - first == len(self.text)
                    self.values.append(Value(text, kind, self.path, *span, effect, alone, tuple(encodings)))


def _effect_of_vector(call: Document, path: FieldPath) -> str:
    """Of a command that is given as a list of words, on the word at `path`."""
    words: Any = call.event.data
    for part in path[:-1]:
        words = words[part]
    commands = simple_commands(" ".join(map(str, words[:50])))
    return commands[0].effect if commands and path[-1] else NO_EFFECT


def _without_repeats(values: list[Value]) -> list[Value]:
    """A generated file may hold one identifier thousands of times, and only its first use is ever reported."""
    first: dict[object, Value] = {}
    for value in values:
        repeatable = value.kind == "identifier"
        first.setdefault((value.text, value.effect, value.alone, value.encodings) if repeatable else value, value)
    return list(first.values())


@lru_cache(maxsize=1024)
def _names_a_destination(field: str) -> bool:
    return bool(_DESTINATION_FIELD.search(field))


def parts_of(value: Value) -> list[Value]:
    """What to look for if the whole value appeared nowhere, best first. The model may have completed it."""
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
    else:
        return []
    return [_part(value, *span) for span in dict.fromkeys(spans) if 1 < span[1] - span[0] < len(text)]


def with_carried(values: list[Value]) -> list[Value]:
    """Adds the values in the query of each URL."""
    carried = [
        _part(value, *match.span(1), kind_of(match[1]))._replace(alone=False)
        for value in values
        if value.kind == "url"
        for match in re.finditer(r"[?&#][\w.-]*=([^&#]{4,})", value.text)
    ]
    return values + carried if carried else values


def _part(value: Value, start: int, end: int, kind: str) -> Value:
    if value.encodings:
        return value._replace(text=value.text[start:end], kind=kind)
    return value._replace(text=value.text[start:end], kind=kind, start=value.start + start, end=value.start + end)


MEMORY = "(memory)"  # Memory tools name their entries in too many ways, so they count as one file.

_PATH_FIELD = re.compile(r"(?i)(?:\w*_)?(?:path|file|filename|filepath|uri)s?")
_PATCHED = re.compile(r"(?m)^\*\*\* (?:Add|Update) File: (.{1,400})$")
_FILE_WORD = re.compile(r"(?<![^\s>'\"=])(?!-)[\w~./@+-]{0,300}[./][\w@+-]{1,100}(?![^\s;|&)'\"])")


def files_of(call: Document) -> list[str]:
    files = [MEMORY] if is_memory(call.tool) else []
    for path, text, is_key in call.fields:
        if is_key:
            continue
        name = field_name(path)
        if _holds_a_path(name):
            files.append(text[:1000])
        elif "*** " in text:
            files += _PATCHED.findall(text)
        elif name in ("command", "cmd", "script"):
            files += _FILE_WORD.findall(text.partition("\n")[0][:2000])
    return files


@lru_cache(maxsize=1024)
def _holds_a_path(field: str) -> bool:
    return bool(_PATH_FIELD.fullmatch(field))


def files_behind(document: Document, position: int) -> list[str]:
    """Where the text at a position of a tool's result, or of the instructions, was read from."""
    if document.call:
        return files_of(document.call)
    if document.event.kind != "config":
        return []
    path = document.field_at(position)[0]
    if path[0] != "instructions" or len(path) < 3:
        return []
    entry = document.event.data["instructions"][path[1]]
    return [entry["path"]] if isinstance(entry, dict) and isinstance(entry.get("path"), str) else []


def resolved(path: str, folder: str) -> str:
    if path == MEMORY or path.startswith("~") or "://" in path:
        return path
    return posixpath.normpath(posixpath.join(folder, path))


def same_file(one: str, other: str) -> bool:
    """A relative path, or one under `~`, fits any path that ends with it."""
    short, long = sorted((posixpath.normpath(each.removeprefix("~/")) for each in (one, other)), key=len)
    return short == long or (not short.startswith("/") and long.endswith(f"/{short}"))
