"""What a rollback has to undo in one workspace."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class OldSetting:
    """Of an HCP workspace, before `--set-var` or `--set-terraform-version` changed it."""

    kind: str
    name: str
    value: str | None  # None: it had no such variable
    is_hcl: bool = False


@dataclass(frozen=True)
class Undoing:
    commit: str | None  # to return to; None if the service has the code
    wave: int = 1  # in the rollout that is undone
    forgotten: tuple[str, ...] = ()  # the resources that `removed` blocks have taken out of the state since
    moved: dict[str, str] = field(default_factory=dict)  # by a resource's new address, the one that it had
    settings: tuple[OldSetting, ...] = ()
    is_automatic: bool = False  # by `on_failure`, so whoever allowed deletes did not mean this plan's
