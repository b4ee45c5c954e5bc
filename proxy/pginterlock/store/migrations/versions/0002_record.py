"""The record: chains, their checkpoints, row images and the recorder's place in the WAL."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, LargeBinary, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "record_entries",
        Column("chain", Text, primary_key=True),
        Column("seq", BigInteger, primary_key=True),
        Column("at", BigInteger, nullable=False),
        Column("kind", Text, nullable=False),
        Column("agent", Text),
        Column("id", Text),
        Column("tables", Text, nullable=False),
        Column("entry", Text, nullable=False),
        Column("hash", Text, nullable=False),
    )
    op.create_index("record_entries_at", "record_entries", ["at"])
    op.create_index("record_entries_kind", "record_entries", ["kind", "at"])
    op.create_index("record_entries_id", "record_entries", ["id"])
    op.create_table(
        "record_checkpoints",
        Column("chain", Text, primary_key=True),
        Column("kind", Text, primary_key=True),
        Column("seq", BigInteger, primary_key=True),
        Column("at", BigInteger, nullable=False),
        Column("hash", Text, nullable=False),
        Column("key", Text, nullable=False),
        Column("signature", Text, nullable=False),
    )
    op.create_table(
        "record_images",
        Column("id", Text, primary_key=True),
        Column("number", BigInteger, primary_key=True),
        Column("at", BigInteger, nullable=False),
        Column("data", LargeBinary, nullable=False),
    )
    op.create_index("record_images_at", "record_images", ["at"])
    op.create_table(
        "record_unchecked",
        Column("id", Text, primary_key=True),
        Column("at", BigInteger, nullable=False),
        Column("counts", Text, nullable=False),
    )
    op.create_table(
        "record_recorder",
        Column("name", Text, primary_key=True),
        Column("secret", Text, nullable=False),
        Column("owner", Text),
        Column("beat_at", Double, nullable=False),
        Column("status", Text, nullable=False),
        Column("coverage", Text),
    )
