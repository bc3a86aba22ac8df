"""What `planwave serve` does on a server: deployments, their schedules and runs, and pruning their history."""
