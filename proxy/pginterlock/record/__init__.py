"""The signed chain of what happened, the WAL recorder, and undo."""
