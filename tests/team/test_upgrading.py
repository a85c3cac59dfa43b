"""What the release's derived tables held is still shown while the sessions wait to be indexed again."""

import json
from pathlib import Path

import pytest
from alembic import command, config
from sqlalchemy import MetaData, insert

from keelmark.catalogue.listing import Filter, Paging, select_findings, select_page, select_unread, select_writers
from keelmark.team.archive import database
from keelmark.team.archive.database import ArchiveDatabase, SharedIndex

BLANK = {str: "", int: 0, bool: False, float: 0, bytes: b""}
WHEN = "2026-01-02T03:04:05.000000Z"
SUMMARY = {"id": "s", "name": "Tidy up", "risk": 30, "risk_level": "medium", "tool_calls": 2}
ROWS = [
    ("machines", {"id": "m"}),
    ("sessions", {"key": "indexed", "machine": "m", "id": '"s"'}),
    ("sessions", {"key": "waiting", "machine": "m", "id": '"t"'}),
    ("listing", {"key": "indexed", "source": "sdk", "started": WHEN, "active": WHEN, "integrity": "intact"}),
    ("listing", {"key": "waiting", "source": "sdk", "started": WHEN, "active": WHEN, "integrity": "intact"}),
    ("summaries", {"key": "indexed", "summary": json.dumps(SUMMARY), "profile": "{}"}),
    ("findings", {"session": "indexed", "kind": "incident", "body": '{"severity": "medium"}'}),
    ("links", {"session": "indexed", "is_offered": True, "link": 7, "time": WHEN}),
]


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_names_findings_and_links_are_carried_over(request, tmp_path, kind):
    opened = ArchiveDatabase(tmp_path, request.getfixturevalue("empty_database")() if kind == "postgresql" else "")
    with opened.engine.begin() as connection:
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", str(Path(database.__file__).with_name("migrations")))
        command.upgrade(settings, "0001")
        (released := MetaData()).reflect(connection, only=sorted({name for name, _ in ROWS}))
        for name, row in ROWS:
            blank = {each.name: BLANK[each.type.python_type] for each in released.tables[name].columns}
            connection.execute(insert(released.tables[name]), blank | row)
    opened.migrate()
    with opened.open() as db:
        index = SharedIndex(db)
        _, page = select_page(index, Filter(source="sdk"), Paging("name"))
        assert [(each["id"], each["name"], each["risk_level"]) for each in page.sessions] == [
            ("s", "Tidy up", "unknown"),
            ("t", "", "unknown"),
        ]
        assert select_unread(index)[0] == len(index.run("SELECT key FROM sessions WHERE due > 0")) == 2
        assert select_findings(index, "incident") == [("indexed", {"severity": "medium", "integrity": "intact"})]
        assert select_writers(index, 7, "2027", "waiting") == ["indexed"]
    opened.engine.dispose()
