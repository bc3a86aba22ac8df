"""HCP Terraform and Terraform Enterprise, through the v2 API. Start at `backend.open_hcp`."""
