"""Takes a fleet through one operation. Start at `start`, and then `runner`."""
