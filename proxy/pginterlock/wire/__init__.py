"""The Postgres protocol: bytes in, messages out. No I/O, and no knowledge of SQL."""
