"""The report, and the ways to show it."""
