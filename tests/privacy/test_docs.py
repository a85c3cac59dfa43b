"""Runs the commands and the rules file of the pages on privacy and erasure, and checks the format page's examples."""

import json
import re
import shlex

import keelmark as api
from keelmark.masking.masker import Masker
from keelmark.masking.settings import settings_path
from keelmark.proof.record import Record
from support.cli import keelmark
from support.manual import code_in
from support.outside import PROJECT
from support.planted import Agent, bundle_bytes, files_holding


def test_the_commands_do_what_the_manual_says(store):
    Agent(store).prompt("Refund jo@example.com").call("cat orders", "order 1234").finish()
    lines = (code_in("docs/privacy.md", "sh") + code_in("docs/erasure.md", "sh")).splitlines()
    printed = "".join(keelmark(*shlex.split(line)[1:]).stdout for line in lines)
    assert [api.verify(name).grade for name in ("masked.zip", "excerpt.zip")] == ["D1", "D1"]
    assert b"jo@example.com" not in bundle_bytes("masked.zip") and files_holding(store, "order 1234") == []
    assert "order 1234" in printed and "case 2027-14" in printed


def test_the_example_rules_apply():
    settings_path().parent.mkdir(parents=True)
    settings_path().write_text(code_in("docs/privacy.md", "toml"))
    text = "badge B-123456, jo@example.com, PASSWORD=demo-password"
    assert Masker().text(text) == "badge ********, **************, PASSWORD=demo-password"


def test_the_withheld_example_has_the_leaf_of_its_original():
    pages = (PROJECT / "docs" / name for name in ("format.md", "format/withholding.md"))
    lines = [re.search(r'^\{"v":1,"seq":0.*\n', page.read_text(), re.MULTILINE)[0] for page in pages]
    original, withheld = (Record(line.encode(), 0) for line in lines)
    assert original.leaf == withheld.leaf and json.loads(lines[1])["withheld"] == withheld.withheld == "erased"
