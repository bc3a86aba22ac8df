"""Everything that can stop a plan or an apply. `planwave.checks.in_order` has the list."""
