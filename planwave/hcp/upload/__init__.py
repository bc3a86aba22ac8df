"""A folder as HCP Terraform receives it: what is packed, what is left out, and what the archive lacks."""
