"""Terragrunt units, run through the real `terragrunt`.

Beyond Terragrunt's documentation, planwave relies on the layout of `.terragrunt-cache` (`remote_source`), on the engine
commands that it issues (`shim`), and on its log line for a rendered unit and a stack's manifest (`listing`).
"""
