"""The variables, credentials and arguments that a workspace's engine is given."""
