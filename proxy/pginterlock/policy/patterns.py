"""Patterns for tables and columns, as rule files write them: `billing.*`, `public."User".email`, `*.*.ssn`."""

import re
from dataclasses import dataclass

from pginterlock.sql.facts import Name

SYSTEM_SCHEMAS = ("pg_catalog", "information_schema")

_PART = r'"(?:[^"]|"")+"|[^\s."]+'
_PATTERN = re.compile(rf"\s*({_PART})(?:\s*\.\s*({_PART}))?(?:\s*\.\s*({_PART}))?\s*")
_NAME_BYTES = 63


@dataclass(frozen=True, slots=True)
class Part:
    text: str
    wild: bool
    regex: re.Pattern[str]

    @classmethod
    def parse(cls, written: str) -> "Part":
        quoted = written.startswith('"')
        text = written[1:-1].replace('""', '"') if quoted else written
        wild = not quoted and "*" in text
        if not wild:
            text = text.encode()[:_NAME_BYTES].decode(errors="ignore")  # as Postgres cuts a long name
        regex = ".*".join(map(re.escape, re.split(r"\*+", text))) if wild else re.escape(text)
        return cls(text, wild, re.compile(regex, re.IGNORECASE | re.DOTALL))

    def matches(self, name: str) -> bool:
        return self.regex.fullmatch(name) is not None


ANY = Part.parse("*")


@dataclass(frozen=True, slots=True)
class Pattern:
    text: str
    schema: Part
    table: Part
    column: Part | None = None

    @classmethod
    def parse(cls, text: str, *, columns: bool = False) -> "Pattern":
        found = _PATTERN.fullmatch(text)
        if not found or (found[3] and not columns) or any("," in part for part in found.groups("") if part[:1] != '"'):
            forms = "table, schema.table or schema.table.column" if columns else "table or schema.table"
            raise ValueError(f"`{text}` is not a pattern: write {forms}, with * for any characters")
        parts = [Part.parse(part) for part in found.groups() if part]
        return cls(text, ANY, parts[0]) if len(parts) == 1 else cls(text, *parts)

    def matches(self, table: Name) -> bool:
        """A name whose schema is unknown matches wherever the pattern spells out the table."""
        if table.schema is None:
            return (self.schema.text == "*" or not self.table.wild) and self.table.matches(table.name)
        # Drivers read the system schemas at every connect, so only a pattern that names one reaches it.
        if self.schema.wild and self.table.wild and table.schema in SYSTEM_SCHEMAS:
            return False
        return self.schema.matches(table.schema) and self.table.matches(table.name)


def split_name(table: str) -> Name:
    """The reverse of str(Name)."""
    schema, dot, name = table.partition(".")
    return Name(schema, name) if dot else Name(None, table)
