"""What is remembered between commands, in format 2. docs/reference.md has the layout.

A document is replaced whole, and all but progress and requests to cancel are synced to disk. One that several processes
write is replaced only if it has not changed since it was read. A damaged one stops the workspace that it is about.
"""
