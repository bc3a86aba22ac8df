"""What the checks go by, and the rollout too. Nothing here is in the list."""
