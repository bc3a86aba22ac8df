"""OpenTofu and Terraform as local processes.

planwave relies on these things that the engine does not document. tests/planwave/tofu/test_engine_internals.py watches
the first two.

- A saved plan is a zip archive, with the state as `tfstate` and `tfstate-prev` (`states.contents`, `tofu.state`).
- In the data directory, `terraform.tfstate` records the backend and `environment` the workspace (`tofu.init`,
  `modules.hand_use`), `modules/modules.json` lists modules (`modules.fetched`), and `providers/` has a fixed layout.
- With TF_REATTACH_PROVIDERS the engine neither hashes nor installs a provider (`tofu.schema_cache`).
- A state that cannot be saved is printed (`tofu.state.rescue`).
- A custom parallelism is refused for a remote plan before a run exists (`tofu.remote_execution`).
"""
