"""Previews of a unit that reads a `dependency`."""
