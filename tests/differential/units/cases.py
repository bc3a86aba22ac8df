"""From a seed to a case: a small Terragrunt tree, its history, and the shell that it is run from."""

import random
from dataclasses import dataclass, field

from tests.differential.choices import Chooser
from tests.differential.engines import ENGINES, EngineRelease
from tests.differential.units.tree import LIVE, MOCK, NAMES, Tree, Unit, block
from tests.differential.values import CONCRETE, as_hcl, value_of

_ORDINARY_SHELLS = (
    {"TF_VAR_word": "from the shell"},
    {"TF_VAR_undeclared": "1"},
    {"TF_WORKSPACE": "default"},
    {"TF_IN_AUTOMATION": "1", "TF_INPUT": "0", "TF_LOG": "ERROR"},
    {"TF_CLI_ARGS": "-no-color"},
    {"TF_CLI_ARGS_plan": "-compact-warnings", "TF_CLI_ARGS_apply": "-compact-warnings"},
    {"TG_NON_INTERACTIVE": "true", "TG_NO_COLOR": "true", "TG_PARALLELISM": "2"},
    {"TG_LOG_LEVEL": "debug", "TG_LOG_FORMAT": "json"},
    {"TG_FEATURE": "flag=true"},
    {"TF_BUILD": "True", "TG_BOT_NAME": "read by no program", "TERRAGRUNT_VERSION": "1.0.6"},
    {"STAGE": "from the shell"},
    {"TG_DEPENDENCY_FETCH_OUTPUT_FROM_STATE": "false", "TG_NO_AUTO_RETRY": "true"},
)
_DOUBTFUL_SHELLS = (
    {"TF_CLI_ARGS_plan": "-var=word=stand-in"},
    {"TF_CLI_ARGS_apply": "-var=word=argument"},
    {"TF_CLI_ARGS_apply": "-target=terraform_data.replaced"},
    {"TF_CLI_ARGS_destroy": "-target=terraform_data.replaced"},
    {"TG_FILTER": f"!{NAMES[1]}"},
    {"TG_QUEUE_EXCLUDE_DIR": NAMES[1]},
)
_DOUBTS = {  # with a word that a refusal must have
    "get_terraform_command": "get_terraform_command",
    "one command's arguments": "extra_arguments",
    "apply's hook": "hook",
}
_OUTPUTS = {  # what a reader takes from a dependency
    "a string": "{}.name",
    "an id": "{}.id",
    "a key": "{}.tags.team",
    "a secret": "{}.secret",
    "try, present": 'try({}.name, "fallback")',
}
_LATER_OUTPUTS = {  # only after the edit, so that no history begins with a mock or a failure
    "a new output": "{}.added",
    "try, absent": 'try({}.absent, "fallback")',
    "lookup, absent": 'lookup({}.tags, "absent", "fallback")',
    "a map": "jsonencode({}.tags)",
    "all outputs": "jsonencode({})",
    "an absent output": "{}.absent",
}
_MOCKS = dict.fromkeys(("name", "id", "secret", "added", "absent"), MOCK) | {"tags": {"team": MOCK, "absent": MOCK}}
_CHANGING = ["plan", "apply", "destroy"]


@dataclass
class Case:
    seed: int
    engine: EngineRelease
    kinds: set[str] = field(default_factory=set)
    prior: dict[str, str] | None = None  # files that are applied by hand in both copies
    files: dict[str, str] = field(default_factory=dict)
    operation: str = "apply"
    fleet: dict | None = None
    by_hand: dict[str, str] = field(default_factory=dict)  # variables that say what the fleet file says
    settled_shell: dict[str, str] = field(default_factory=dict)  # all through the history
    shell: dict[str, str] = field(default_factory=dict)  # in the step that is compared
    may_refuse: dict[str, str] = field(default_factory=dict)  # by cause, a word that the refusal must have
    may_lack_output: bool = False  # only then may Terragrunt fail or apply a mock, which planwave must refuse


def make_case(seed, folder="/tree", server_url="http://127.0.0.1:1"):
    return _Builder(seed, str(folder), server_url).build()


class _Builder(Chooser):
    def __init__(self, seed, folder, server_url):
        self.chance = random.Random(seed)
        self.case = Case(seed, ENGINES[seed % len(ENGINES)])
        self.tree = Tree(folder, server_url)
        self.entry, self.fleet = {}, {}

    def build(self):
        case, tree = self.case, self.tree
        case.kinds.add(str(case.engine))
        self.history = self.pick("history", "fresh", "fresh", "edited", "edited", "destroyed")
        case.operation = "destroy" if self.history == "destroyed" else "apply"
        self.choose_layout()
        self.choose_engine()
        for number, unit in enumerate(tree.units):
            self.add_inputs(unit)
            for upstream in tree.units[:number]:
                if self.chance.random() < (0.9 if number == 1 else 0.6):
                    self.link(unit, upstream)
            self.add_arguments_and_hooks(unit)
        self.add_exclusion()
        self.add_workspace()
        for shell in self.chance.sample(_ORDINARY_SHELLS, self.chance.randint(0, 2)):
            self.add_to_shell(shell)
        if not case.may_refuse and self.chance.random() < 0.25:
            self.add_doubt()
        if self.entry or self.fleet or self.maybe("fleet file", 0.5):
            case.fleet = self.fleet | {"workspaces": [{"terragrunt": f"{LIVE}/**", **self.entry}]}
        case.prior = None if self.history == "fresh" else tree.files(is_edited=False)
        case.files = tree.files(is_edited=True)
        return case

    def choose_layout(self):
        tree = self.tree
        tree.units = [Unit(name) for name in NAMES[: self.pick("units", 1, 2, 2, 2, 2, 3)]]
        tree.layout = self.pick("layout", *["folders"] * 5, "hidden folder", "stack", "stack", "nested stack")
        tree.source = self.pick("source", "local", "local, with //", "git", "the unit's folder")
        tree.backend = self.pick("backend", "remote_state", "remote_state", "empty block", "generate", "http", "none")
        tree.includes = self.pick("includes", "root", "root", "root and shared", "none")
        tree.type_ = self.chance.choice(CONCRETE)
        tree.edits_module = self.maybe("module edited", 0.4)
        if tree.backend == "none" and self.maybe("TG_DOWNLOAD_DIR", 0.3):
            self.case.settled_shell["TG_DOWNLOAD_DIR"] = f"{tree.folder}/downloads"
        if tree.layout == "stack" and self.maybe("autoinclude", 0.5):
            tree.has_autoinclude = True
            self.case.settled_shell["TG_EXPERIMENT"] = "stack-dependencies"

    def choose_engine(self):
        case, binary = self.case, str(self.case.engine.binary)
        match self.pick("engine named by", "PATH", "PATH", "terraform_binary", "fleet file", "TG_TF_PATH"):
            case "terraform_binary":
                self.tree.shared.append(f"terraform_binary = {as_hcl(binary)}")
            case "fleet file":
                self.fleet["tofu"], case.by_hand["TG_TF_PATH"] = {"binary": binary}, binary
            case "TG_TF_PATH":
                case.settled_shell["TG_TF_PATH"] = binary

    def add_inputs(self, unit):
        unit.is_edited = unit.name == NAMES[0] or self.chance.random() < 0.5
        # Terragrunt itself cannot pass a template's directive inside a collection.
        unit.inputs["typed"] = as_hcl(value_of(self.tree.type_, self.chance)).replace("%%{", "{")
        unit.inputs["word"] = {
            "a literal": '"plain"',
            "read_terragrunt_config": f'read_terragrunt_config("{self.tree.folder}/stage.hcl").locals.stage',
            "read_tfvars_file": f'jsondecode(read_tfvars_file("{self.tree.folder}/stage.tfvars")).stage',
            "get_env": 'get_env("STAGE", "unset")',
            "run_cmd": 'run_cmd("--terragrunt-quiet", "echo", "printed")',
            "a feature": '"flag ${feature.flag.value}"',
        }[
            self.pick(
                "word", "a literal", "read_terragrunt_config", "read_tfvars_file", "get_env", "run_cmd", "a feature"
            )
        ]
        if self.maybe("generate", 0.25):
            contents = as_hcl(block('output "generated"', 'value = "${var.name} ${var.revision}"'))
            unit.blocks.append(
                block('generate "more"', 'path = "more.tf"', 'if_exists = "overwrite"', f"contents = {contents}")
            )

    def link(self, unit, upstream):
        outputs, settings = f"dependency.{upstream.name}.outputs", []
        match self.pick("link", *["dependency"] * 7, "dependencies", "disabled", "skip_outputs", "in a read file"):
            case "in a read file":
                name, path = f"read/{unit.name}-{upstream.name}.hcl", self.tree.path_of(upstream)
                settings = [f'config_path = "{self.tree.folder}/{path}"', *self.mock_settings()]
                self.tree.more_files[name] = block('dependency "it"', *settings)
                read = f'read_terragrunt_config("{self.tree.folder}/{name}")'
                unit.inputs["shared"] = f"{read}.dependency.it.outputs.name"
                unit.after.append(upstream)
                return
            case "dependencies":
                unit.after.append(upstream)
                return
            case "disabled":
                settings.append("enabled = false")
                if self.maybe("disabled, with a default", 0.7):
                    settings.append('mock_outputs = { name = "a default" }')
                    unit.reads[upstream.name] = f"{outputs}.name"
                else:
                    unit.reads[upstream.name] = f'try({outputs}.name, "fallback")'
            case "skip_outputs":
                settings.append("skip_outputs = true")
                if self.maybe("skip_outputs, with a default", 0.4):
                    settings.append('mock_outputs = { name = "a default" }')
                    unit.reads[upstream.name] = f"{outputs}.name"
                    self.case.may_refuse["skip_outputs with mocks"] = "skip_outputs"
            case _:
                settings += self.mock_settings()
                unit.reads[upstream.name] = _OUTPUTS[self.pick("reads", *_OUTPUTS)].format(outputs)
                if self.case.operation == "apply" and self.chance.random() < 0.5:
                    later = _LATER_OUTPUTS[self.pick("reads", *_LATER_OUTPUTS)]
                    unit.later_reads[upstream.name] = later.format(outputs)
                    self.tree.edits_module = True
                    self.case.may_lack_output = True
        unit.dependencies.append((upstream, settings))

    def mock_settings(self):
        if not self.maybe("mocks", 0.75):
            return []
        settings = [f"mock_outputs = {as_hcl(_MOCKS)}"]
        if strategy := self.pick("merge strategy", None, "no_merge", "shallow", "shallow", "deep_map_only"):
            settings.append(f'mock_outputs_merge_strategy_with_state = "{strategy}"')
        if commands := self.pick("mocks allowed for", None, "validate plan", "init plan destroy", "plan apply"):
            settings.append(f"mock_outputs_allowed_terraform_commands = {as_hcl(commands.split())}")
        return settings

    def add_arguments_and_hooks(self, unit):
        folder = self.tree.folder
        if self.chance.random() < 0.3:
            setting = {
                "-var": 'arguments = ["-var", "extra=argument"]',
                "var files": f'required_var_files = ["{folder}/extra.tfvars"]\noptional_var_files = ["no.tfvars"]',
                "env_vars": 'env_vars = { TF_VAR_extra = "variable" }',
                "-lock-timeout": 'arguments = ["-lock-timeout=1m"]',
            }[self.pick("extra_arguments", "-var", "var files", "env_vars", "-lock-timeout")]
            commands = self.chance.choice([as_hcl(_CHANGING), "get_terraform_commands_that_need_vars()"])
            unit.terraform.append(block('extra_arguments "usual"', f"commands = {commands}", setting))
        if self.maybe("hook: writes variables", 0.15):
            unit.terraform.append(_hook("before", _CHANGING, _WRITE_VARIABLES))
        if self.maybe("hook: after the change", 0.2):
            # The same text again if the unit is unchanged, as planwave then has no apply for the hook to follow.
            script = f"echo ${{get_terraform_command()}} ${{local.revision}} > {folder}/{unit.name}-hook.seen"
            unit.terraform.append(_hook("after", ["apply", "destroy"], script))

    def add_exclusion(self):
        if self.chance.random() > 0.25:
            return
        unit = self.chance.choice(self.tree.units)
        self.case.may_lack_output = True
        match self.pick("left out by", "exclude", "exclude", "exclude", "a filters file", "prevent_destroy"):
            case "exclude":
                actions = self.pick("excluded from", "all", "all_except_output", "apply destroy", "plan", "destroy")
                settings = [
                    f"if = {self.pick('excluded if', 'true', 'true', '!feature.flag.value', 'false')}",
                    f"actions = {as_hcl(actions.split())}",
                    f"exclude_dependencies = {as_hcl(self.maybe('exclude_dependencies', 0.3))}",
                    f"no_run = {as_hcl(self.maybe('no_run', 0.3))}",
                ]
                unit.later_blocks.append(block("exclude", *settings))
                if actions == "plan" and "no_run" in self.case.kinds:
                    self.case.may_refuse["a unit that may not be planned"] = "exclude"
            case "a filters file":
                self.tree.later_files[f"{LIVE}/.terragrunt-filters"] = f"!{unit.name}\n"
            case "prevent_destroy":
                unit.later_blocks.append("prevent_destroy = true")
                if self.case.operation == "destroy":
                    self.case.may_refuse["prevent_destroy"] = "prevent_destroy"

    def add_workspace(self):
        if self.tree.backend == "http" or self.chance.random() > 0.25:
            return
        case = self.case
        match self.pick("workspace named by", "fleet file", "fleet file", "the shell", "extra_arguments", "a hook"):
            case "fleet file":
                self.entry["workspace"] = case.by_hand["TF_WORKSPACE"] = "staging"
            case "the shell":
                case.settled_shell["TF_WORKSPACE"] = "staging"
                case.may_refuse["TF_WORKSPACE in the shell"] = "TF_WORKSPACE"
            case "extra_arguments":
                settings = f"commands = {as_hcl([*_CHANGING, 'output'])}", 'env_vars = { TF_WORKSPACE = "staging" }'
                self.tree.reads_states_directly = False  # which would pass these by, and find `default`
                for unit in self.tree.units:
                    unit.terraform.append(block('extra_arguments "workspace"', *settings))
            case "a hook":
                self.tree.reads_states_directly = False
                select = "$TG_CTX_TF_PATH workspace select -or-create staging >&2"
                for unit in self.tree.units:
                    unit.terraform.append(_hook("before", [*_CHANGING, "output"], select, name="workspace"))

    def add_to_shell(self, shell):
        case = self.case
        # The engine selects no workspace while TF_WORKSPACE is set.
        taken = {*case.settled_shell, *case.by_hand, *["TF_WORKSPACE"] * ("workspace named by: a hook" in case.kinds)}
        if not taken & shell.keys():
            case.kinds.add(f"shell: {' '.join(shell)}")
            case.shell |= shell

    def add_doubt(self):
        """What a saved plan may be unable to follow. At most one, so that it hides no other."""
        case, unit = self.case, self.chance.choice(self.tree.units)
        cause = self.pick("doubt", "shell", "shell", *_DOUBTS)
        if cause == "shell":
            self.add_to_shell(shell := self.chance.choice(_DOUBTFUL_SHELLS))
            case.may_refuse |= {f"{name} in the shell": name for name in shell}
            self.case.may_lack_output = True
            return
        case.may_refuse[cause] = _DOUBTS[cause]
        if cause == "get_terraform_command":
            choice = self.chance.choice(['== "apply" ? "real" : "stand-in"', '== "plan" ? "stand-in" : "real"'])
            self.add_stand_in(unit, f"get_terraform_command() {choice}")
        elif cause == "apply's hook":
            unit.terraform.append(_hook("before", ["apply"], _WRITE_VARIABLES, name="late"))
        else:
            command = self.pick("arguments only for", "plan", "apply")
            settings = f'commands = ["{command}"]', f'arguments = ["-var=extra=for {command}"]'
            unit.terraform.append(block('extra_arguments "one"', *settings))

    def add_stand_in(self, unit, value):
        match self.pick("stand-in", "an input", "a generated file", "env_vars"):
            case "an input":
                unit.inputs["word"] = value
            case "a generated file":
                settings = 'path = "made.auto.tfvars"', 'if_exists = "overwrite"', "disable_signature = true"
                unit.blocks.append(block('generate "made"', *settings, f'contents = "word = \\"${{{value}}}\\""'))
            case "env_vars":
                settings = f"commands = {as_hcl(_CHANGING)}", f"env_vars = {{ TF_VAR_extra = {value} }}"
                unit.terraform.append(block('extra_arguments "stand-in"', *settings))


_WRITE_VARIABLES = "echo hooked = ${local.revision} > hook.auto.tfvars"


def _hook(when, commands, script, name="usual"):
    return block(f'{when}_hook "{name}"', f"commands = {as_hcl(commands)}", f'execute = ["sh", "-c", "{script}"]')
