"""How far a statement reaches: the SQL to ask a backend, and how to read the answers."""
