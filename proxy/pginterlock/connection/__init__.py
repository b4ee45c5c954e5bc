"""One client and its backend: login, relay and transaction state."""
