"""The path of a write: text, estimate, hold, run, measure, commit."""
