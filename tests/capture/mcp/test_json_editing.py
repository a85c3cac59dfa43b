"""The JSON editor, on texts with comments and trailing commas in any place."""

import json
import random

from keelmark.capture.install.json_edit import JsonText
from keelmark.capture.mcp.launch import PORTABLE, JsonConfig, unwrap


def random_value(chance, depth=0):
    kind = chance.choice("sdl" if depth < 3 else "s")
    if kind == "s":
        return chance.choice(["a//b", "/*", ",]", "x", None, 2])
    members = {name: random_value(chance, depth + 1) for name in chance.sample("abcd", chance.randrange(4))}
    return members if kind == "d" else list(members.values())


def laid_out(value, chance, gaps):
    def gap():
        return chance.choice(gaps)

    if not isinstance(value, (dict, list)):
        return json.dumps(value)
    labels = [f'"{name}": ' for name in value] if isinstance(value, dict) else [""] * len(value)
    values = value.values() if isinstance(value, dict) else value
    parts = [gap() + label + laid_out(each, chance, gaps) for label, each in zip(labels, values)]
    inside = ",".join(parts) + (chance.choice(["", ","]) if parts else "") + gap()
    return f"{{{inside}}}" if isinstance(value, dict) else f"[{inside}]"


def test_any_edit_gives_the_value_asked_for():
    chance = random.Random(2)
    for _ in range(3000):
        text = laid_out(random_value(chance), chance, ["", " ", "\n  ", " // c,\n", " /* ] */"])
        wanted = random_value(chance)
        assert JsonText(JsonText(text).edited(wanted, beside={"a": "b"})).value == wanted, text


def test_wrapping_and_unwrapping_restores_every_byte():
    chance, place = random.Random(3), ("servers", "one")
    for _ in range(2000):
        args = chance.choice([None, ["-y"], ["cat"], ["--", "cat", "--"]])
        fields = [("command", "cat"), ("env", {}), *([("args", args)] if args else [])]
        chance.shuffle(fields)
        gaps = ["", " ", "\n  ", "\n\n\t", " // c,\n ", " /* ] */ "]
        text = laid_out({"servers": {"one": dict(fields)}}, chance, gaps)
        wrapped = JsonConfig(text).edited({place: PORTABLE.wrap("one", "cat", args or [])})
        entry = JsonConfig(wrapped).settings["servers"]["one"]
        assert entry["args"] == ["mcp", "wrap", "--name", "one", "--", "cat", *(args or [])]
        assert JsonConfig(wrapped).edited({place: unwrap(entry["command"], entry["args"])}) == text
