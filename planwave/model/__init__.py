"""What the rollout and its backends share: the protocols, the report, sources and the graph."""
