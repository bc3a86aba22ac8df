"""Small real root modules, and fleet files of them."""

import json


def module(folder, *, value="v1", inputs=(), run=None, on_destroy=None, extra=""):
    """One resource, whose output `id` is unknown until it is applied. `run` is a provisioner's shell command."""
    folder.mkdir(parents=True, exist_ok=True)
    variables = "".join(f'variable "{name}" {{}}\n' for name in inputs)
    parts = ", ".join([json.dumps(value), *(f"var.{name}" for name in inputs)])
    provisioners = f'  provisioner "local-exec" {{ command = {json.dumps(run)} }}\n' if run else ""
    if on_destroy:
        provisioners += (
            f'  provisioner "local-exec" {{\n    when = destroy\n    command = {json.dumps(on_destroy)}\n  }}\n'
        )
    (folder / "main.tf").write_text(
        f'{variables}resource "terraform_data" "main" {{\n  input = md5(jsonencode([{parts}]))\n{provisioners}}}\n'
        f'output "id" {{ value = terraform_data.main.output }}\n{extra}\n'
    )
    return folder


def fleet_file(root, workspaces, **sections):
    """A name alone means the module in the folder of that name."""
    entries = [{"name": entry, "path": entry} if isinstance(entry, str) else entry for entry in workspaces]
    path = root / "planwave.yaml"
    path.write_text(json.dumps({"workspaces": entries, **sections}, indent=1))
    return path


def blocked_until(gate, *, say="blocked"):
    """A shell command that prints a line, then waits for the file, for two minutes at most."""
    return f"echo {say}; for i in $(seq 2400); do [ -e '{gate}' ] && exit 0; sleep 0.05; done; exit 1"
