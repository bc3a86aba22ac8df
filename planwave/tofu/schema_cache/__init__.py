"""Gives a plan or a `show` a cached schema of each large provider, cut to the types in use."""
