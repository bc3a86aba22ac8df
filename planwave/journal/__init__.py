"""Everything that planwave keeps under `.planwave/`. docs/journal.md describes the format."""
