"""Durations, suggestions and phrases, as every message writes them."""
