"""Asks Terragrunt about units and stacks before any of them runs."""
