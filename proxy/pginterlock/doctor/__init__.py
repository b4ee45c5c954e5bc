"""Proves, by its effects, that a running proxy guards its database."""
