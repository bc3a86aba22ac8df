"""Measurements and long trials. Nothing here is run by the tests."""
