"""Reads a fleet file. Nothing here looks at a module or a network."""
