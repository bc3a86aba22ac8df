"""Where a state lives, what it holds, and who reads it."""
