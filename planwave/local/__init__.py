"""The backend for all that runs on this machine, and the jobs that it hands to workers."""
