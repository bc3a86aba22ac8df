"""Runs tofu workspaces on a Prefect work pool.

The rollout writes an errand into the run's folder on the shared disk, and starts a flow run that names it. On the
worker, that flow run starts a runner, which drives the ordinary tofu backend and answers in the same folder.
"""
