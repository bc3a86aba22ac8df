"""What runs where, and freezes: the commands that read or mark a fleet without running it."""
