"""Durable state, in SQLite or Postgres. Never used on the event loop's thread."""
