"""Takes a fleet through one operation. `decisions/` says what may happen; this makes it happen."""
