"""Ids that survive being read aloud or typed on a phone."""

import secrets

from sqlalchemy import Column, Connection, select

# No 0/O or 1/I/L, and no vowel, so that no id spells a word. At six places a typo names no other ticket.
ALPHABET = "23456789BCDFGHJKMNPQRSTVWXYZ"
LENGTH = 6


def unused_id(connection: Connection, column: Column[str], prefix: str = "") -> str:
    while True:
        candidate = prefix + "".join(secrets.choice(ALPHABET) for _ in range(LENGTH))
        if connection.scalar(select(column).where(column == candidate)) is None:
            return candidate


def normal_id(typed: str) -> str:
    cleaned = typed.strip().upper()
    return cleaned if cleaned.isascii() and cleaned.isprintable() else ""
