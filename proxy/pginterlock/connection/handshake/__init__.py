"""From an accepted socket to a Login: TLS, passwords, start-up parameters and the backend."""
