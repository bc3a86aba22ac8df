"""The one reading of a module. It starts no engine."""
