"""What `--set-var` and `--set-terraform-version` change in one workspace, and what came of it."""

from enum import StrEnum

from planwave.vocabulary import Frozen


class SettingKind(StrEnum):
    VARIABLE = "variable"
    TERRAFORM_VERSION = "terraform_version"


class SettingResult(StrEnum):
    PENDING = "pending"  # its run is not over, so the workspace may have either value
    PREVIEWED = "previewed"
    ALREADY_SET = "already_set"
    KEPT = "kept"
    NOT_KEPT = "not_kept"  # the workspace has the old value
    CHANGED_ELSEWHERE = "changed_elsewhere"  # the workspace has somebody else's value
    UNSETTLED = "unsettled"  # a write failed, so the workspace may have the wrong value


class SettingChange(Frozen):
    kind: SettingKind
    name: str
    old: str | None  # None: the workspace had no such variable of its own
    new: str | None  # None: a rollback takes the variable away again
    old_is_hcl: bool = False
    new_is_hcl: bool = False
    result: SettingResult = SettingResult.PENDING

    @property
    def label(self) -> str:
        return f"variable {self.name}" if self.kind is SettingKind.VARIABLE else "Terraform version"

    @property
    def differs(self) -> bool:
        return (self.old, self.old_is_hcl) != (self.new, self.new_is_hcl)

    def ended_as(self, result: SettingResult) -> "SettingChange":
        return self.model_copy(update={"result": result})
