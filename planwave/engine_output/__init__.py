"""Reads what an engine prints, wherever it ran: logs, errors and values."""
