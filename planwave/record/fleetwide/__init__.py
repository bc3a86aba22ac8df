"""The documents that cover many workspaces at once."""
