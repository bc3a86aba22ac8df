"""Finds, follows and explains runs."""
