"""Listeners, TLS, cancel, metrics and configuration."""
