"""The client's side of a connection: its login, the two protocols, the replies that it sees, and known reads."""
