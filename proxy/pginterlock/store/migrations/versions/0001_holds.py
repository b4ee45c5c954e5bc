"""Tickets, approvers, grants, the observe-mode tally and agents' recent activity."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Integer, Text

revision = "0001"
down_revision = None

Serial = BigInteger().with_variant(Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "tickets",
        Column("number", Serial, primary_key=True),
        Column("id", Text, nullable=False),
        Column("state", Text, nullable=False),
        Column("agent", Text, nullable=False),
        Column("database", Text, nullable=False),
        Column("role", Text, nullable=False),
        Column("search_path", Text, nullable=False),
        Column("system_identifier", Text),
        Column("gate", Text, nullable=False),
        Column("key", Text, nullable=False),
        Column("loose_key", Text),
        Column("sql", Text, nullable=False),
        Column("sql_length", BigInteger, nullable=False),
        Column("rules", Text, nullable=False),
        Column("tables", Text, nullable=False),
        Column("matches", Text, nullable=False),
        Column("counts", Text, nullable=False),
        Column("fresh_values", Text, nullable=False),
        Column("approvals", Text, nullable=False),
        Column("fresh_values_allowed", Boolean, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("expires_at", Double, nullable=False),
        Column("decided_at", Double),
        Column("decided_by", Text),
        Column("reason", Text),
        Column("spent_at", Double),
        Column("outcome", Text),
        Column("transaction_id", Text),
    )
    op.create_index("tickets_id", "tickets", ["id"], unique=True)
    op.create_index("tickets_key", "tickets", ["key", "expires_at"])
    op.create_index("tickets_loose_key", "tickets", ["loose_key", "expires_at"])
    op.create_index("tickets_state", "tickets", ["state", "number"])
    op.create_index("tickets_agent", "tickets", ["agent", "number"])
    op.create_index("tickets_expiry", "tickets", ["expires_at"])
    op.create_table(
        "evidence",
        Column("ticket_id", Text, ForeignKey("tickets.id", ondelete="CASCADE"), primary_key=True),
        Column("sql", Text, nullable=False),
        Column("evidence", Text, nullable=False),
    )
    op.create_table(
        "waiters",
        Column("ticket_id", Text, primary_key=True),
        Column("process", Text, primary_key=True),
        Column("stale_at", Double, nullable=False),
    )
    op.create_table(
        "approvers",
        Column("name", Text, primary_key=True),
        Column("token_hash", Text, nullable=False),
        Column("groups", Text, nullable=False),
        Column("admin", Boolean, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("created_by", Text),
        Column("revoked_at", Double),
    )
    op.create_index("approvers_token", "approvers", ["token_hash"], unique=True)
    op.create_table(
        "grants",
        Column("id", Text, primary_key=True),
        Column("agent", Text, nullable=False),
        Column("tables", Text),
        Column("rows", BigInteger),
        Column("rows_used", BigInteger, nullable=False),
        Column("reason", Text),
        Column("approvals", Text, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("expires_at", Double, nullable=False),
        Column("revoked_at", Double),
        Column("revoked_by", Text),
    )
    op.create_index("grants_agent", "grants", ["agent", "expires_at"])
    op.create_table(
        "observations",
        Column("digest", Text, primary_key=True),
        Column("agent", Text, nullable=False),
        Column("database", Text, nullable=False),
        Column("rule", Text, nullable=False),
        Column("action", Text, nullable=False),
        Column("shape", Text, nullable=False),
        Column("times", BigInteger, nullable=False),
        Column("first_at", Double, nullable=False),
        Column("last_at", Double, nullable=False),
    )
    op.create_table(
        "budget",
        Column("agent", Text, primary_key=True),
        Column("second", BigInteger, primary_key=True),
        Column("rows", BigInteger, nullable=False),
    )
    op.create_table(
        "filters",
        Column("agent", Text, primary_key=True),
        Column("database", Text, primary_key=True),
        Column("table_name", Text, primary_key=True),
        Column("columns", Text),
        Column("rows", BigInteger, nullable=False),
        Column("sql", Text, nullable=False),
        Column("filtered_at", Double, nullable=False),
        Column("written_at", Double, nullable=False),
    )
    op.create_table(
        "failures",
        Column("number", Serial, primary_key=True),
        Column("agent", Text, nullable=False),
        Column("database", Text, nullable=False),
        Column("sql", Text, nullable=False),
        Column("error", Text, nullable=False),
        Column("failed_at", Double, nullable=False),
    )
    op.create_index("failures_agent", "failures", ["agent", "failed_at"])
    op.create_table(
        "armed",
        Column("agent", Text, primary_key=True),
        Column("database", Text, primary_key=True),
        Column("table_name", Text, primary_key=True),
        Column("armed_at", Double, nullable=False),
    )
