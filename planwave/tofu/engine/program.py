"""Which program runs a module."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from planwave.errors import BadInput
from planwave.options import Overrides
from planwave.specs.backend_settings import EngineSettings
from planwave.specs.module import LOCK_FILE
from planwave.system.files import read_or_empty
from planwave.tofu.engine.conda_forge import install_package
from planwave.tofu.engine.features import TITLES, EngineName, Version

PINNED_VERSION = "1.11.5"

_TERRAFORM_PREFIX = "terraform-"
_PACKAGES: dict[EngineName, str] = {"tofu": "opentofu", "terraform": "terraform"}


@dataclass(frozen=True)
class EngineProgram:
    path: Path
    origin: str  # why this one

    def __str__(self) -> str:
        return f"{self.path} ({self.origin})"


@dataclass(frozen=True)
class EngineRelease:
    """An engine from conda-forge, which may not be installed yet."""

    engine: EngineName
    version: str
    version_file: Path | None = None  # that asks for it

    @property
    def origin(self) -> str:
        asked = f", for {self.version_file}" if self.version_file else ""
        return f"{TITLES[self.engine]} {self.version} from conda-forge{asked}"

    @property
    def exact_version(self) -> Version | None:
        return tuple(map(int, self.version.split("."))) if re.fullmatch(r"[0-9]+(\.[0-9]+){2}", self.version) else None

    async def install(self, cache: Path | None = None) -> EngineProgram:
        try:
            prefix = await install_package(_PACKAGES[self.engine], self.version, cache)
        except BadInput as error:
            if self.version_file:
                raise BadInput(
                    f"{self.version_file} asks for {TITLES[self.engine]} {self.version}, which is not on PATH. "
                    f"{' '.join(error.problems)} `tofu` in the fleet file also beats that file."
                ) from error
            if self.engine == "tofu":
                hint = f"For Terraform, write {_TERRAFORM_PREFIX}VERSION."
                raise BadInput(f"{' '.join(error.problems)} {hint}") from error
            raise
        return EngineProgram(prefix / "bin" / self.engine, self.origin)


@dataclass(frozen=True)
class Engine(EngineProgram):
    """With what it says that it is in one workspace's folder and environment."""

    name: EngineName
    version: Version

    @property
    def is_terraform(self) -> bool:
        return self.name == "terraform"

    @property
    def title(self) -> str:
        return f"{TITLES[self.name]} {'.'.join(map(str, self.version))}"


def with_overrides(settings: EngineSettings, overrides: Overrides) -> EngineSettings:
    """Either flag replaces both settings, or a file's `binary` would beat `--tofu-version`."""
    if overrides.binary or overrides.tofu_version:
        return EngineSettings(binary=overrides.binary, version=overrides.tofu_version)
    return settings


def select_engine(settings: EngineSettings, module: Path | None = None) -> EngineProgram | EngineRelease:
    if settings.binary:
        if path := find_program(settings.binary):
            return EngineProgram(path, "as configured")
        raise BadInput(f"The engine {settings.binary!r} is not an executable file or on PATH. Correct `binary`.")
    if settings.version:
        version = settings.version.removeprefix(_TERRAFORM_PREFIX)
        return EngineRelease("tofu" if version == settings.version else "terraform", version.removeprefix("v"))
    if module is not None and lock_file_writer(module) == "terraform":
        if path := find_program("terraform"):
            return EngineProgram(path, "for lock files that Terraform wrote")
        raise BadInput(
            f"{module / LOCK_FILE} was written by Terraform, but there is no `terraform` on PATH. "
            "Install it, or switch to OpenTofu on purpose with --binary or --tofu-version."
        )
    if path := find_program("tofu") or find_program("terraform"):
        return EngineProgram(path, "found on PATH")
    return EngineRelease("tofu", PINNED_VERSION)


def find_program(program: str) -> Path | None:
    # Links stay unresolved: version managers go by the name that they were called with.
    found = shutil.which(os.path.expanduser(program))  # noqa: PTH111  (Path would drop a leading "./")
    return Path(found).absolute() if found else None


def lock_file_writer(module: Path) -> EngineName | None:
    content = read_or_empty(module / LOCK_FILE)
    return next((name for name in TITLES if f'maintained automatically by "{name} init"'.encode() in content), None)
