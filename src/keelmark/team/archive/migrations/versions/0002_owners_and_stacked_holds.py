"""Sessions have their own owners, a machine can follow another, holds stack, and erasures say who made them.

The derived tables become those that a store has. A later revision that changes them can drop and create them again.
"""

import json

import sqlalchemy as sa
from alembic import op

from keelmark.catalogue.rows import listing_row, summary_row, waiting_summary
from keelmark.catalogue.tables import catalogue_tables, insert_rows, search_tables
from keelmark.team.archive.database import SharedIndex

revision = "0002"
down_revision = "0001"

NUMBER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _texts(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text(), nullable=False) for name in names]


def _share_the_catalogue() -> None:
    """Every session is indexed again. Until then it keeps its name and its findings, and says that it waits."""
    op.execute("UPDATE sessions SET due = 1, indexed = 0 WHERE key IN (SELECT key FROM listing)")
    carried = ("listing", "summaries", "findings", "links")
    for table in carried:
        op.execute(f"CREATE TABLE old_{table} AS SELECT * FROM {table}")
    for table in (*carried, "events", "event_words"):
        op.drop_table(table)
    index = SharedIndex(op.get_bind())
    for statement in catalogue_tables(is_postgres=index.is_postgres) + search_tables(is_postgres=index.is_postgres):
        index.run(statement)
    op.execute("INSERT INTO findings SELECT session, number, kind, rank, time, body FROM old_findings")
    op.execute("INSERT INTO links SELECT session, is_offered, link, time FROM old_links")
    op.execute("CREATE INDEX old_listing_by_key ON old_listing (key)")
    op.execute("CREATE INDEX old_summaries_by_key ON old_summaries (key)")
    query = """
        SELECT key, id, summary, profile, source, old_listing.started, active, integrity
        FROM old_listing JOIN sessions USING (key) LEFT JOIN old_summaries USING (key)
        WHERE key > :after ORDER BY key LIMIT 1000"""
    after = ""
    while rows := index.run(query, after=after):
        listed, summaries = [], []
        for key, session, old, profile, *known in rows:
            waiting = waiting_summary(json.loads(session), *known)
            summary = waiting | json.loads(old or "{}") | {"unread": waiting["unread"]}
            summary["risk_level"] = "high" if summary["risk_level"] == "high" else "unknown"
            listed.append(listing_row(key, summary))
            summaries.append(summary_row(key, summary, json.loads(profile or "{}")))
        insert_rows(index, "listing", listed)
        insert_rows(index, "summaries", summaries)
        after = rows[-1].key
    for table in carried:
        op.drop_table(f"old_{table}")


def upgrade() -> None:
    op.add_column("sessions", sa.Column("owner", sa.Text(), nullable=False, server_default=""))
    op.execute("UPDATE sessions SET owner = (SELECT owner FROM machines WHERE machines.id = sessions.machine)")
    op.create_index("ix_sessions_owner", "sessions", ["owner"])
    # That is wrong for a machine that was moved to another token. Only storage says who pushed what.
    op.execute("INSERT INTO settings (name, value) SELECT 'owners_unchecked', 'yes' FROM machines LIMIT 1")
    # These may rest on an address that the provider never vouched for.
    op.execute("DELETE FROM sign_ins WHERE subject != ''")
    _share_the_catalogue()

    op.add_column("machines", sa.Column("follows", sa.Text(), nullable=False, server_default=""))
    op.create_table(
        "waiting",
        *_texts("token", "origin", "received"),
        sa.Column("size", NUMBER, autoincrement=False, nullable=False),
        sa.Column("peaks", sa.LargeBinary(), nullable=False),
        sa.Column("upload", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("token", "origin", "size"),
    )

    op.create_table(
        "stacked_holds", *_texts("session", "id", "reason", "by", "since"), sa.PrimaryKeyConstraint("session", "id")
    )
    op.execute("""INSERT INTO stacked_holds SELECT session, '', reason, "by", since FROM holds""")
    op.drop_table("holds")
    op.rename_table("stacked_holds", "holds")
    op.create_table(
        "erasures",
        *_texts("session", "time", "id", "by", "reason", "scope", "records"),
        sa.PrimaryKeyConstraint("session", "time"),
    )
    op.create_table(
        "clock_readings",
        sa.Column("id", NUMBER, primary_key=True),
        sa.Column("wall", sa.Double(), nullable=False),
        *_texts("boot"),
        sa.Column("uptime", sa.Double(), nullable=False),
        sa.Column("is_trusted", sa.Boolean(), nullable=False),
    )
