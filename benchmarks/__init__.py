"""Measurements and long trials."""
