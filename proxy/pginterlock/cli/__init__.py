"""The interlock command. Each subcommand imports only what it uses."""
