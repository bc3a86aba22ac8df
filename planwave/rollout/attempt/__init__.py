"""One attempt on one workspace. Start at `steps`."""
