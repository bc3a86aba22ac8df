"""Exit codes other than 0. Scripts depend on them."""

EXIT_FAILED = 1
EXIT_CHANGES = 2
EXIT_BAD_INPUT = 3
EXIT_CANCELLED = 130
