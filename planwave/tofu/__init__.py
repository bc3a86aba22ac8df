"""OpenTofu and Terraform as local processes."""
