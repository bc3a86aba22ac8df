"""Which workspace may start when: waves, gates, the scheduler and cycles."""
