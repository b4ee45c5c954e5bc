"""Tickets, approvals, grants and notifications."""
