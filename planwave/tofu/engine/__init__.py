"""Which engine runs a workspace, how it is installed, and what it accepts."""
