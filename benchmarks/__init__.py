"""Measurements and long trials. Of these, the tests use only the fleets in `graphs`."""
