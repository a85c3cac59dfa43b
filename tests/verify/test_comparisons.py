import pytest

from keelmark.agents.claude_code.rules import is_attempt_at
from keelmark.agents.clients import AGENTS
from keelmark.formats.registry import SOURCES, source_named


def test_every_source_that_can_be_complete_is_compared():
    compared = {name for name, agent in AGENTS.items() if agent.compared and agent.compared.rules}
    assert {name for name in SOURCES if source_named(name).capabilities.has_ground_truth} == compared


@pytest.mark.parametrize(
    ("tool", "asked", "seen", "agree"),
    [
        ("Other", {"n": [1]}, {"n": [1], "added": 2}, True),
        ("Other", {"n": [1]}, {"n": [True]}, False),
        ("Other", {"n": "+01", "on": "false"}, {"n": 1, "on": False}, True),
        ("Other", {"n": "2"}, {"n": 1}, False),
        ("Other", {"n": "1"}, {"n": True}, False),
        ("Bash", {"command": "ls", "timeout_ms": 5}, {"command": "ls", "timeout": 5}, True),
        ("Bash", {"command": "ls", "description": "list"}, {"description": "list"}, False),
        ("Bash", {"description": "list"}, {"command": "rm x", "description": "list"}, False),
        ("Write", {"path": "a", "file_text": "1"}, {"file_path": "/srv/a", "content": "1"}, True),
        ("Write", {"path": "a", "file_text": "1"}, {"file_path": "/srv/a", "content": "2"}, False),
        ("mcp__mail__send", {"to": "a", "copy": "b"}, {"to": "a"}, False),
    ],
)
def test_an_attempt_may_be_a_repair_of_its_call_but_no_other_call(tool, asked, seen, agree):
    assert is_attempt_at((tool, seen), (tool, asked)) == agree
