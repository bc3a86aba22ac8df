"""What is remembered between commands, in format 2: see docs/journal.md."""
