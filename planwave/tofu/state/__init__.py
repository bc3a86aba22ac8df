"""Reads a workspace's state through the engine, and keeps one that could not be saved."""
