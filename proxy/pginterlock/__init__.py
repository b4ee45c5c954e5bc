"""A Postgres proxy that measures what AI agents change and holds unsafe writes for approval."""
