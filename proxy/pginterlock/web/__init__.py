"""The approver's pages and the JSON API. Never connects upstream."""
