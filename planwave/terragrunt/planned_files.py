"""The files in a unit's working folder from which its plan was made, and which a hook may change before the apply."""

import contextlib
import glob
import json
import re
from collections.abc import Iterator
from pathlib import Path

from planwave.modules.config_file import code_files, read_content
from planwave.modules.file_uses import find_file_uses
from planwave.modules.fingerprint import hash_file
from planwave.modules.known_values import automatic_var_files
from planwave.specs.unit import RenderedUnit, UnitSpec
from planwave.states.unit_cache import is_signed
from planwave.system.files import write_private
from planwave.terragrunt.config.by_command import CommandUse
from planwave.terragrunt.config.files import in_files
from planwave.terragrunt.shim import NULL_VARIABLES
from planwave.tofu.target import Target

# Only running a hook shows what it does. These words say it beforehand, also for a unit whose plan would be empty.
_WRITTEN = re.compile(
    r"""([\w.-]*\.auto\.tfvars)|(?:>\s*|\b(?:cp|mv|ln|tee)\b[^\n;|&]*\s)\S*?(terraform\.tfvars|[\w-]+\.tf)"""
    r"""(?=(?:\.json)?["']?\s*(?:$|[;|&<]))""",
    re.MULTILINE,
)


def generated_files(folder: Path, rendered: RenderedUnit) -> set[Path]:
    """Those that Terragrunt writes anew for each command."""
    blocks = (rendered.document.get("generate") or {}).values()
    named = {
        folder / block["path"] for block in blocks if block.get("if_exists") != "skip" and not block.get("disable")
    }
    files = {*named, *filter(is_signed, folder.iterdir()), folder / NULL_VARIABLES}
    return {file for file in files if file.is_file() and file.resolve().is_relative_to(folder.resolve())}


def hook_problem(unit: UnitSpec, rendered: RenderedUnit, command: str) -> str | None:
    for name, commands, text in _hooks(unit, rendered):
        is_too_late = command in commands and not commands & {"init", "plan"}
        is_stand_in = "plan" in commands and not commands & {"init", "apply", command}
        if (is_too_late or is_stand_in) and (written := _WRITTEN.search(text)):
            return (
                f"its before_hook {name!r} writes {written[1] or written[2]} for only one of `plan` and `{command}`, "
                'so the plan would not get what that does. Write `commands = ["plan", "apply", "destroy"]`'
            )
    return None


def note_planned_files(
    target: Target, unit: UnitSpec, rendered: RenderedUnit, command: str, *, was_rehearsed: bool
) -> None:
    folder = target.spec.path.resolve()
    blocks = (rendered.document.get("generate") or {}).values()
    # The others hold what may differ from one call to the next, such as a time or a token.
    steady = {
        folder / block["path"]
        for block in blocks
        if (read_content(folder / block["path"]) or b"").endswith(block["contents"].encode(errors="replace"))
    }
    unsteady = list(map(str, generated_files(folder, rendered) - steady))
    may_change = was_rehearsed or _hooks_differ(unit, rendered, command)
    contents = {str(file): read_content(file) or b"" for file in _variable_files(target)}
    note = {
        "workspace": target.env.get("TF_WORKSPACE"),
        "hashes": _hashes(target, unsteady) if may_change else None,
        "unsteady": unsteady,
        "variables": {file: content.decode("latin-1") for file, content in contents.items()},
    }
    write_private(_note(target), json.dumps(note).encode())


def changed_since_plan(target: Target) -> list[str]:
    """What the same hooks and blocks have made again, such as a time, is no change: the plan's own is put back."""
    with contextlib.suppress(FileNotFoundError):  # an earlier release made the plan
        note = json.loads(_note(target).read_bytes())
        changed = ["the selected workspace"] if note["workspace"] != target.env.get("TF_WORKSPACE") else []
        if (before := note["hashes"]) is not None:
            now = _hashes(target, note["unsteady"])
            changed += sorted(Path(file).name for file in {*before, *now} if before.get(file) != now.get(file))
        # The engine reads these files again, and refuses values that differ from the plan's.
        if not changed and not any(each.ephemeral for each in target.module.variables.values()):
            for file in _variable_files(target):
                if str(file) in note["variables"] and file.resolve().is_relative_to(target.spec.path.resolve()):
                    file.write_bytes(note["variables"][str(file)].encode("latin-1"))
        return changed
    return []


def _hooks(unit: UnitSpec, rendered: RenderedUnit) -> Iterator[tuple[str, set[str], str]]:
    """The name and commands of each that runs before the engine, and its words with the scripts that they name."""
    for name, hook in rendered.blocks("before_hook").items():
        words = " ".join(map(str, hook.get("execute") or ()))
        starts = [
            each / (hook.get("working_dir") or "") for each in (unit.config_files[0].parent, rendered.source) if each
        ]
        named = [read_content(start / word) for word in re.findall(r"[\w./-]+", words) for start in starts]
        scripts = [each.decode(errors="replace") for each in named if each and b"\0" not in each]
        yield name, set(hook.get("commands") or ()), re.sub(r"(?m)^\s*#.*", "", "\n".join([words, *scripts]))


def _hooks_differ(unit: UnitSpec, rendered: RenderedUnit, command: str) -> bool:
    """Whether what runs before the plan may do other things than what runs before that command."""
    return CommandUse.of(unit).decides(tuple(in_files(unit.config_files, "terraform", "before_hook"))) or any(
        ("plan" in commands) != (command in commands) or "TG_CTX_COMMAND" in text
        for _, commands, text in _hooks(unit, rendered)
    )


def _variable_files(target: Target) -> set[Path]:
    folder = target.spec.path
    given = [folder / flag.partition("=")[2] for flag in target.extra_variables if flag.startswith("-var-file=")]
    return {file for file in (*given, *automatic_var_files(folder)) if file.is_file()}


def _hashes(target: Target, unsteady: list[str]) -> dict[str, str]:
    root = target.spec.path.resolve()
    code = [file for folder in (root, *target.module.local_modules) for file in code_files(folder)]
    patterns = find_file_uses(root, target.env.get("TF_WORKSPACE"), {}).reads
    read = [root / name for each in patterns if "*" not in each for name in glob.glob(each, root_dir=root)]  # noqa: PTH207
    files = {file.resolve() for file in (*code, *read, *_variable_files(target))} - set(map(Path, unsteady))
    return {str(file): hash_file(file) for file in files}


def _note(target: Target) -> Path:
    return target.run_dir.inputs / "planned-files.json"
