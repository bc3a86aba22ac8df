"""What may start, what may be applied and what an ending means: pure functions, with no I/O."""
