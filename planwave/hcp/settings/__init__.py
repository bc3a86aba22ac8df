"""A workspace's variables and Terraform version."""
