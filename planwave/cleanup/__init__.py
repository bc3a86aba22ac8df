"""Finds runs that are stuck, queued or orphaned, and ends them."""
