"""The plain data of which a `Workspace` is made."""
