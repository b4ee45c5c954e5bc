"""A runbook for diagnosing a database: cheap evidence first, and nothing that writes."""
