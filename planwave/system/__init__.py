"""Subprocesses, files, locks and git."""
