"""Postgres logs to query families, as a stream and in bounded memory."""
