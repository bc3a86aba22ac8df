"""Seeded schedules in which three clones share a record, and everything that can go wrong between them does."""
