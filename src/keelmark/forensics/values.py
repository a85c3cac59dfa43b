"""Picks the values out of a call's arguments."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any, NamedTuple

from keelmark.forensics.actions import CHANGE, FETCH, INSTALL, NO_EFFECT, RUN, SEND, WRITE, effect_of
from keelmark.forensics.decoding import views_of
from keelmark.forensics.documents import Document
from keelmark.forensics.kinds import ANY_HOST, TYPED, kind_of
from keelmark.forensics.results import FieldPath
from keelmark.forensics.shell import Command, simple_commands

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

    def _read_operands(self, command: Command, effect: str) -> None:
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
