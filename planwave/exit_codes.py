"""Exit codes other than 0. Scripts depend on them."""

EXIT_FAILED = 1  # a workspace or a check did not succeed, or the command could not do its work
EXIT_CHANGES = 2  # nothing failed, but `drift` or `plan --detailed-exitcode` found changes
EXIT_BAD_INPUT = 3  # the input was bad, and nothing was changed
EXIT_CANCELLED = 130  # the rollout was cancelled, by a signal or on request
