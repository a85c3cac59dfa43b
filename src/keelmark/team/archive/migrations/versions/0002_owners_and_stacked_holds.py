"""Sessions have their own owners, a machine can follow another, holds stack, and erasures say who made them."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

NUMBER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _texts(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text(), nullable=False) for name in names]


def upgrade() -> None:
    op.add_column("sessions", sa.Column("owner", sa.Text(), nullable=False, server_default=""))
    op.execute("UPDATE sessions SET owner = (SELECT owner FROM machines WHERE machines.id = sessions.machine)")
    op.create_index("ix_sessions_owner", "sessions", ["owner"])
    # That is wrong for a machine that was moved to another token. Only storage says who pushed what.
    op.execute("INSERT INTO settings (name, value) SELECT 'owners_unchecked', 'yes' FROM machines LIMIT 1")
    # These may rest on an address that the provider never vouched for.
    op.execute("DELETE FROM sign_ins WHERE subject != ''")
    # Summaries now say what could not be read.
    op.execute("UPDATE sessions SET due = 1 WHERE key IN (SELECT key FROM listing)")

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
