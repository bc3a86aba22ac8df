"""Tells people how a rollout ended, at the addresses under `notify`."""
