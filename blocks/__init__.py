"""Saved settings and secrets. Each block opens a backend."""

from blocks.hcp_terraform import HcpTerraform
from blocks.opentofu import OpenTofu

__all__ = ["HcpTerraform", "OpenTofu"]
