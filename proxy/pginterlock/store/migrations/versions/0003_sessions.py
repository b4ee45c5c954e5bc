"""Browser sessions, and who each approver is at an OpenID provider."""

from alembic import op
from sqlalchemy import Column, Double, Text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "sessions",
        Column("secret_hash", Text, primary_key=True),
        Column("approver", Text, nullable=False),
        Column("token_hash", Text, nullable=False),
        Column("groups", Text, nullable=False),
        Column("expires_at", Double, nullable=False),
    )
    op.create_table(
        "identities",
        Column("issuer", Text, primary_key=True),
        Column("subject", Text, primary_key=True),
        Column("approver", Text, nullable=False),
    )
    op.create_index("identities_approver", "identities", ["approver"])
