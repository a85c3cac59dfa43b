"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

NUMBER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "alerts",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("severity", sa.Text(), nullable=False),
        sa.Column("machine", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("evidence", sa.Text(), nullable=False),
        sa.Column("time", sa.Text(), nullable=False),
        sa.Column("dismissed", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(op.f("ix_alerts_time"), "alerts", ["time"], unique=False)
    op.create_table(
        "cosignatures",
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("size", NUMBER, autoincrement=False, nullable=False),
        sa.Column("seconds", NUMBER, nullable=False),
        sa.Column("note", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("origin", "size"),
    )
    op.create_table(
        "events",
        sa.Column("id", NUMBER, nullable=False),
        sa.Column("session", sa.Text(), nullable=False),
        sa.Column("seq", NUMBER, nullable=False),
        sa.Column("time", NUMBER, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("tool", sa.Text(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(op.f("ix_events_time"), "events", ["time"], unique=False)
    op.create_index(op.f("ix_events_session"), "events", ["session"], unique=False)
    op.create_table(
        "findings",
        sa.Column("session", sa.Text(), nullable=False),
        sa.Column("number", NUMBER, autoincrement=False, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("machine", sa.Text(), nullable=False),
        sa.Column("rank", NUMBER, nullable=False),
        sa.Column("time", sa.Text(), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("session", "number"),
    )
    op.create_index(op.f("ix_findings_machine"), "findings", ["machine"], unique=False)
    op.create_index("ix_findings_order", "findings", ["kind", "rank", "time"], unique=False)
    op.create_table(
        "heads",
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("position", NUMBER, autoincrement=False, nullable=False),
        sa.Column("session", sa.Text(), nullable=False),
        sa.Column("size", NUMBER, nullable=False),
        sa.Column("entry", sa.LargeBinary(), nullable=False),
        sa.Column("hashes", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("origin", "position"),
    )
    op.create_index("ix_heads_session", "heads", ["session", "size"], unique=False)
    op.create_table(
        "holds",
        sa.Column("session", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("by", sa.Text(), nullable=False),
        sa.Column("since", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("session"),
    )
    op.create_table(
        "links",
        sa.Column("session", sa.Text(), nullable=False),
        sa.Column("is_offered", sa.Boolean(), nullable=False),
        sa.Column("link", NUMBER, autoincrement=False, nullable=False),
        sa.Column("machine", sa.Text(), nullable=False),
        sa.Column("time", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("session", "is_offered", "link"),
    )
    op.create_index("ix_links_link", "links", ["machine", "link"], unique=False)
    op.create_table(
        "listing",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("machine", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("started", sa.Text(), nullable=False),
        sa.Column("active", sa.Text(), nullable=False),
        sa.Column("integrity", sa.Text(), nullable=False),
        sa.Column("risk", NUMBER, nullable=False),
        sa.Column("calls", NUMBER, nullable=False),
        sa.Column("words", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index(op.f("ix_listing_active"), "listing", ["active"], unique=False)
    op.create_index(op.f("ix_listing_calls"), "listing", ["calls"], unique=False)
    op.create_index(op.f("ix_listing_machine"), "listing", ["machine"], unique=False)
    op.create_index(op.f("ix_listing_name"), "listing", ["name"], unique=False)
    op.create_index(op.f("ix_listing_risk"), "listing", ["risk"], unique=False)
    op.create_index(op.f("ix_listing_source"), "listing", ["source"], unique=False)
    op.create_index(op.f("ix_listing_started"), "listing", ["started"], unique=False)
    op.create_table(
        "logs",
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("machine", sa.Text(), nullable=False),
        sa.Column("number", NUMBER, nullable=False),
        sa.Column("vkey", sa.Text(), nullable=False),
        sa.Column("previous", sa.Text(), nullable=False),
        sa.Column("handover", sa.Text(), nullable=False),
        sa.Column("custody", sa.Text(), nullable=False),
        sa.Column("size", NUMBER, nullable=False),
        sa.Column("peaks", sa.LargeBinary(), nullable=False),
        sa.Column("cosigned", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("origin"),
    )
    op.create_index(op.f("ix_logs_machine"), "logs", ["machine"], unique=False)
    op.create_table(
        "machines",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("token", sa.Text(), nullable=False),
        sa.Column("is_ledger", sa.Boolean(), nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("epoch", NUMBER, nullable=False),
        sa.Column("uploads", NUMBER, nullable=False),
        sa.Column("sessions", NUMBER, nullable=False),
        sa.Column("records", NUMBER, nullable=False),
        sa.Column("last_push", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(op.f("ix_machines_owner"), "machines", ["owner"], unique=False)
    op.create_table(
        "objects",
        sa.Column("machine", sa.Text(), nullable=False),
        sa.Column("number", NUMBER, autoincrement=False, nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("size", NUMBER, nullable=False),
        sa.PrimaryKeyConstraint("machine", "number"),
    )
    op.create_table(
        "parts",
        sa.Column("session", sa.Text(), nullable=False),
        sa.Column("start", NUMBER, autoincrement=False, nullable=False),
        sa.Column("stop", NUMBER, nullable=False),
        sa.Column("machine", sa.Text(), nullable=False),
        sa.Column("number", NUMBER, nullable=False),
        sa.Column("at", NUMBER, nullable=False),
        sa.Column("length", NUMBER, nullable=False),
        sa.Column("received", sa.Text(), nullable=False),
        sa.Column("expires_from", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("session", "start"),
    )
    op.create_index(op.f("ix_parts_expires_from"), "parts", ["expires_from"], unique=False)
    op.create_index("ix_parts_object", "parts", ["machine", "number"], unique=False)
    op.create_table(
        "people",
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("since", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("subject"),
    )
    op.create_table(
        "reliances",
        sa.Column("session", sa.Text(), nullable=False),
        sa.Column("other", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("session", "other"),
    )
    op.create_index(op.f("ix_reliances_other"), "reliances", ["other"], unique=False)
    op.create_table(
        "sessions",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("machine", sa.Text(), nullable=False),
        sa.Column("hash", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("epoch", NUMBER, nullable=False),
        sa.Column("superseded", sa.Boolean(), nullable=False),
        sa.Column("head", sa.LargeBinary(), nullable=False),
        sa.Column("signed", NUMBER, nullable=False),
        sa.Column("stored", NUMBER, nullable=False),
        sa.Column("readable", NUMBER, nullable=False),
        sa.Column("peaks", sa.LargeBinary(), nullable=False),
        sa.Column("last", sa.LargeBinary(), nullable=False),
        sa.Column("wanted_from", sa.Text(), nullable=True),
        sa.Column("damage", sa.Text(), nullable=False),
        sa.Column("masked", sa.Text(), nullable=False),
        sa.Column("erased", sa.Text(), nullable=False),
        sa.Column("erasing", sa.Text(), nullable=True),
        sa.Column("erased_at", sa.Text(), nullable=False),
        sa.Column("swept", NUMBER, nullable=False),
        sa.Column("indexed", NUMBER, nullable=False),
        sa.Column("due", sa.Double(), nullable=True),
        sa.Column("rest_until", sa.Double(), nullable=False),
        sa.Column("claimed_until", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index(op.f("ix_sessions_due"), "sessions", ["due"], unique=False)
    op.create_index(op.f("ix_sessions_erasing"), "sessions", ["erasing"], unique=False)
    op.create_index("ix_sessions_hash", "sessions", ["hash", "machine"], unique=False)
    op.create_index("ix_sessions_machine", "sessions", ["machine", "erased_at"], unique=False)
    op.create_index(op.f("ix_sessions_wanted_from"), "sessions", ["wanted_from"], unique=False)
    op.create_table(
        "settings",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "sign_ins",
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("token", sa.Text(), nullable=False),
        sa.Column("expires", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("sha256"),
    )
    op.create_index(op.f("ix_sign_ins_subject"), "sign_ins", ["subject"], unique=False)
    op.create_table(
        "summaries",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("summary", sa.Text(), nullable=False),
        sa.Column("peers", sa.Text(), nullable=False),
        sa.Column("started", sa.Text(), nullable=False),
        sa.Column("profile", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index("ix_summaries_peers", "summaries", ["peers", "started"], unique=False)
    op.create_table(
        "tokens",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("created", sa.Text(), nullable=False),
        sa.Column("revoked", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("sha256"),
    )
    if op.get_bind().dialect.name == "postgresql":
        op.execute("CREATE TABLE event_words (rowid BIGINT PRIMARY KEY, words TSVECTOR NOT NULL)")
        op.execute("CREATE INDEX ix_event_words ON event_words USING gin (words)")
    else:
        op.execute("CREATE VIRTUAL TABLE event_words USING fts5 (words, detail=none, columnsize=0, tokenize='ascii')")
