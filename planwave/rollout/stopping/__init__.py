"""How a stop or a timeout is noticed, and how a run is ended."""
