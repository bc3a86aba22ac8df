"""The backend for all that runs on this machine."""
