"""Real engines and providers, installed once into the user's cache."""

import asyncio
import contextlib
import functools
import json
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from planwave.system.files import cache_folder, write_private
from planwave.tofu.engine.conda_forge import install_package
from planwave.tofu.engine.program import PINNED_VERSION

# Resolved now, because tests point XDG_CACHE_HOME elsewhere.
CACHE = cache_folder()
TERRAFORM_VERSION = "1.15.5"
# The oldest and the newest of each engine that can be installed, and the first Terraform whose apply takes variables.
RELEASES = [
    f"tofu-{PINNED_VERSION}",
    "tofu-1.9.1",
    "terraform-1.5.7",
    "terraform-1.10.3",
    f"terraform-{TERRAFORM_VERSION}",
]
PROVIDERS = {"random": "3.9.0", "local": "2.9.0"}


@functools.cache
def install(name, version):
    """The package's prefix. In a thread, so that it also works under a running event loop."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, install_package(name, version, CACHE)).result()


def tofu_binary():
    return install("opentofu", PINNED_VERSION) / "bin" / "tofu"


def terraform_binary():
    return install("terraform", TERRAFORM_VERSION) / "bin" / "terraform"


def engine_binary(release):
    """For a name and a version, such as "tofu-1.9.1" or "terraform-1.5.7"."""
    name, version = release.split("-")
    return install("opentofu" if name == "tofu" else name, version) / "bin" / name


def mirror_config(providers=PROVIDERS):
    """A file for TF_CLI_CONFIG_FILE with which both engines find these providers on disk, and look nowhere else."""
    mirror = CACHE / "mirrors" / "-".join(f"{name}-{version}" for name, version in sorted(providers.items()))
    config = mirror / "mirror.tfrc"
    if config.exists():
        return config
    for name, version in providers.items():
        plugins = install(f"terraform-provider-{name}", version) / "plugins"
        for program in plugins.glob("*/*/*/*/*/terraform-provider-*"):
            terraform_namespace, *rest = program.relative_to(plugins).parts
            for namespace in (terraform_namespace, _opentofu_namespace()):
                _link(program, mirror.joinpath("providers", namespace, *rest))
    path = json.dumps(str(mirror / "providers"))
    text = f"disable_checkpoint = true\nprovider_installation {{\n  filesystem_mirror {{\n    path = {path}\n  }}\n}}\n"
    write_private(config, text.encode())
    return config


@functools.cache
def _opentofu_namespace():
    """The mirror's folder in which OpenTofu looks for a provider that names no source. Asking takes no network."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "main.tf").write_text('provider "random" {}')
        listing = subprocess.check_output([tofu_binary(), "providers", "-no-color"], cwd=folder, text=True)
    return re.search(r"provider\[([^/]+)/", listing)[1]


def _link(program, link):
    link.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        link.hardlink_to(program)
