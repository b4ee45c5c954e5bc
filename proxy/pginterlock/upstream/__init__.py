"""One backend: its DSN, dialling it, its socket, its settings, and the proxy's own queries on it."""
