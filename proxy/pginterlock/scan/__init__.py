"""Finds the Postgres connections in agents' config files, and grades them."""
