"""From a seed to a case: modules, variables, a place for the state, a history, and the steps to compare."""

import random
from collections import defaultdict
from dataclasses import dataclass, field

from tests.differential.choices import Chooser
from tests.differential.engines import ENGINES, EngineRelease
from tests.differential.values import CONCRETE, UNTYPED, as_hcl, as_json, as_text, is_read_literally, value_of

APP, UPSTREAM, DATA_DIR = "app", "upstream", ".data"
_FILES = {
    "terraform.tfvars": f"{APP}/terraform.tfvars",
    "auto.tfvars": f"{APP}/a.auto.tfvars",
    "auto.tfvars.json": f"{APP}/b.auto.tfvars.json",
    "var_files": "settings/first.tfvars",
    "var_files json": "settings/second.tfvars.json",
}
_TEXT_SOURCES = ("TF_VAR_", "env", "--var")
_SOURCES = ("default", *_TEXT_SOURCES, *_FILES, "vars", "inputs")
_AWKWARD_HCL = {
    "break before =>": '{\n    for name in ["a", "b"] : name\n    => upper(name)\n  }',
    "break in a template": '"a${\n    upper("b")\n  }c"',
    "heredoc": '<<-TEXT\n    variable "decoy" {\n    %{ for n in [1, 2] ~}\n    ${n} }\n    %{ endfor ~}\n  TEXT',
    "comments": '[ /* module "decoy" { */ 1, // }\n    2, # "\n  ]',
    "nested quotes": '"${join("}", ["${"{"}", "\\""])}$${x}"',
    "splat and operators": "[[{ a = 1 }][*].a, !true ? -1 : 1e3 % 7, max([1, 2]...)]",
    "core functions": 'core::upper("a")',
}

# Why planwave may refuse, each with what the refusal must then say.
CAUSES = {
    "the folder has selected a workspace that the fleet file does not name": "workspace: staging",
    "the folder was initialised with settings that the fleet file lacks": "backend_config: {",
    "the backend was edited, which the engine refuses too": "-migrate-state",
    "destroy of a workspace that does not exist": "only `apply` creates one",
    "TF_WORKSPACE names another workspace than the fleet file": "Write `workspace: ",
    "TF_CLI_ARGS chooses a state that the fleet file does not": "backend_config: {",
    "TF_CLI_ARGS has values that the fleet file lacks": "in its entry",
    "TF_CLI_ARGS changes which resources are planned": "which planwave does not pass on",
}
_SELECTED, _INITIALISED, _EDITED, _MISSING, _OTHER_WORKSPACE, _OTHER_STATE, _OTHER_VALUES, _OTHER_RESOURCES = CAUSES
_HABITS = {
    "plain output": {"TF_CLI_ARGS": "-no-color", "TF_IN_AUTOMATION": "true", "TF_INPUT": "false"},
    "pacing": dict.fromkeys(("TF_CLI_ARGS_apply", "TF_CLI_ARGS_destroy"), "-parallelism=2 -lock-timeout 30s"),
    "quick plans": {"TF_CLI_ARGS_plan": "-lock=false -input=false -compact-warnings -out=tfplan"},
    "quiet init": {"TF_CLI_ARGS_init": "-input=false -upgrade=false -lock-timeout=1m"},
    "logging": {"TF_LOG": "error"},
    "own data directory": {"TF_DATA_DIR": DATA_DIR},
    "unread": {"TF_BUILD": "True", "TF_VAR_undeclared": "1", "TG_FILTER": "none", "TF_CLI_ARGS_fmt": "-recursive"},
}


@dataclass(frozen=True)
class Place:
    """Where a state is, as far as it is said outside the module."""

    workspace: str | None = None
    backend_config: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Step:
    operation: str
    files: dict[str, str]
    engine_refuses: bool = False


@dataclass
class Case:
    seed: int
    engine: EngineRelease
    kinds: set[str] = field(default_factory=set)
    given: dict[str, dict] = field(default_factory=lambda: defaultdict(dict))  # values by source and variable
    input_types: dict[str, str] = field(default_factory=dict)  # of the outputs that go into `any` variables
    prior: Step | None = None  # taken by hand in both copies
    prior_place: Place = Place()
    place: Place = Place()  # what the fleet file says
    habits: dict[str, str] = field(default_factory=dict)  # in the shell from first to last
    shell: dict[str, str] = field(default_factory=dict)  # in the shell for the last step
    env: dict[str, str] = field(default_factory=dict)  # the entry's, apart from its variables
    steps: list[Step] = field(default_factory=list)
    cause: str = ""  # the only one of CAUSES for which planwave may refuse the last step

    @property
    def var_files(self):
        return [path for source, path in _FILES.items() if source.startswith("var_files") and self.given[source]]

    def shell_for(self, step):
        return self.habits | (self.shell if step is self.steps[-1] else {})

    def environment(self, source):
        return {f"TF_VAR_{name}": text for name, text in self.given[source].items()}


def make_case(seed, server_url="http://127.0.0.1:1"):
    return _Builder(seed, server_url).build()


class _Builder(Chooser):
    def __init__(self, seed, server_url):
        self.chance, self.server_url = random.Random(seed), server_url
        self.case = Case(seed, ENGINES[seed % len(ENGINES)])
        self.allows_null = True
        self.files = defaultdict(str)  # the same in every step

    def build(self):
        case = self.case
        case.kinds.add(str(case.engine))
        for number in range(self.chance.randint(2, 4)):
            self.add_variable(f"v{number}")
        self.add_child_module()
        self.add_awkward_hcl()
        history = self.pick("history", "none", "by hand", "by hand", "by hand", "through planwave")
        operation = self.pick("operation", "apply", *["apply", "destroy"] * (history != "none"))
        backend = self.pick("backend", "none", "local path", "local backend_config", "http", "http backend_config")
        earlier, later = self.resources(refactors=history != "none" and operation == "apply")
        self.choose_places(backend, is_used_by_hand=history == "by hand")
        is_moved = history == "through planwave" and backend in ("local path", "http") and not case.place.workspace
        if is_moved := is_moved and self.maybe("backend edited", 0.6):
            case.cause = _EDITED
        if operation == "destroy" and case.place.workspace == "production":
            case.cause = _MISSING
        self.fill_shell(operation, backend, history)
        self.add_var_files()
        first = Step("apply", {**self.files, f"{APP}/main.tf": earlier, **self.backend_file(backend, "one")})
        last = {**self.files, f"{APP}/main.tf": later, **self.backend_file(backend, "two" if is_moved else "one")}
        case.prior = first if history == "by hand" else None
        case.steps = [*[first] * (history == "through planwave"), Step(operation, last, engine_refuses=is_moved)]
        return case

    def add_variable(self, name):
        case, chance = self.case, self.chance
        type_ = chance.choice([*CONCRETE, "string", "number", "any", "any", "any", UNTYPED])
        sources = chance.sample(_SOURCES, chance.choice([1, 1, 2, 3, 4]))
        if "inputs" in sources and "vars" in sources:  # a fleet file may not have both
            sources.remove("vars")
        case.kinds |= {f"type: {type_.partition('({')[0].partition('([')[0]}", *(f"source: {s}" for s in sources)}
        if len(sources) > 1:
            case.kinds.add("sources overlap")
        is_sensitive = self.maybe("sensitive", 0.2)
        is_ephemeral = case.engine.has("ephemeral") and self.maybe("ephemeral", 0.2)
        self.allows_null = not is_ephemeral  # Terraform 1.15.5 itself cannot apply an ephemeral null from a file
        settings = [f"type = {type_}"] * (type_ != UNTYPED)
        settings += ["sensitive = true"] * is_sensitive + ["ephemeral = true"] * is_ephemeral
        for source in sources:
            if source == "inputs":
                self.add_input(name, type_, is_sensitive, is_last_word="--var" not in sources)
            elif source == "default":
                settings.append(f"default = {as_hcl(self.value(type_, source))}")
            else:
                value = self.value(type_, source)
                case.given[source][name] = as_text(value, type_) if source in _TEXT_SOURCES else value
        self.files[f"{APP}/variables.tf"] += _block(f'variable "{name}"', *settings)
        self.files[f"{APP}/uses.tf"] += _ephemeral_use(name) if is_ephemeral else _stored_use(name, is_sensitive)

    def value(self, type_, source):
        is_literal = source in _TEXT_SOURCES and is_read_literally(type_)
        if not is_literal and self.maybe("null", 0.12 * self.allows_null):
            return None
        if is_literal and type_ == UNTYPED:
            type_ = "string"
        # A fleet file keeps a long fraction as text, which only a declared type turns into a number again.
        return value_of(type_, self.chance, long_fractions=source != "vars" or type_ in CONCRETE)

    def add_input(self, name, type_, is_sensitive, *, is_last_word):
        sent_as = type_ if type_ in CONCRETE else self.chance.choice(CONCRETE)
        value = self.case.given["inputs"][name] = self.value(sent_as, "inputs")
        if type_ not in CONCRETE and is_last_word and value is not None:
            self.case.input_types[name] = sent_as
            self.case.kinds.add("input into any")
        self.files[f"{UPSTREAM}/main.tf"] += (
            _block(f'variable "sent_{name}"', f"type = {sent_as}", f"default = {as_hcl(value)}")
            + _block(f'resource "terraform_data" "{name}"')
            + _block(f'output "{name}"', f"value = var.sent_{name}", f"sensitive = {as_hcl(is_sensitive)}")
        )

    def add_var_files(self):
        for source, path in _FILES.items():
            if values := self.case.given[source]:
                lines = (f"{name} = {as_hcl(value)}\n" for name, value in values.items())
                self.files[path] = as_json(values) if path.endswith(".json") else "".join(lines)

    def add_child_module(self):
        if not self.maybe("child module", 0.45):
            return
        engine, source = self.case.engine, "./modules/child"
        if engine.has("variable in source") and self.maybe("variable in source", 0.4):
            source, constant = "./modules/${var.child}", ["const = true"] * (engine.package == "terraform")
            self.files[f"{APP}/variables.tf"] += _block('variable "child"', "type = string", *constant)
            self.case.given[self.chance.choice(["vars", "--var", "var_files", "TF_VAR_"])]["child"] = "child"
        self.files[f"{APP}/modules/child/main.tf"] = 'variable "word" {}\n' + _stored_use("word", False)
        self.files[f"{APP}/child.tf"] = _block(
            'module "child"', f'source = "{source}"', 'for_each = toset(["a", "b"])', "word = each.key"
        ) + _block('output "child"', "value = module.child")

    def add_awkward_hcl(self):
        """Beside the variables, whose types are lost if their file cannot be read."""
        path = f"{APP}/variables.tf"
        forms = [form for form in _AWKWARD_HCL if form != "core functions" or self.case.engine.has(form)]
        for number, form in enumerate(self.chance.sample(forms, self.chance.randint(0, 2))):
            self.case.kinds.add(f"hcl: {form}")
            self.files[path] = _block(f'output "awkward{number}"', f"value = {_AWKWARD_HCL[form]}") + self.files[path]
        if self.maybe("hcl: CRLF", 0.1):
            self.files[path] = self.files[path].replace("\n", "\r\n")

    def resources(self, *, refactors):
        """The earlier and the later main.tf."""
        earlier, later = (
            _block("locals", f"revision = {revision}")
            + _block('resource "terraform_data" "updated"', 'input = "${terraform.workspace} ${local.revision}"')
            + _block('resource "terraform_data" "replaced"', "triggers_replace = local.revision")
            for revision in (1, 2)
        )
        if refactors and self.maybe("moved", 0.5):
            earlier += _block('resource "terraform_data" "old"')
            later += _block('resource "terraform_data" "new"')
            later += _block("moved", "from = terraform_data.old", "to = terraform_data.new")
        if refactors and self.case.engine.has("removed") and self.maybe("removed", 0.5):
            earlier += _block('resource "terraform_data" "forgotten"', _ON_DESTROY)
            lifecycle = ["lifecycle { destroy = false }"] * self.case.engine.has("removed with lifecycle")
            later += _block("removed", "from = terraform_data.forgotten", *lifecycle)
        if self.maybe("import", 0.3):
            imported = _block('resource "terraform_data" "found"')
            imported += _block("import", "to = terraform_data.found", 'id = "made-elsewhere"')
            earlier, later = earlier + imported * (not refactors), later + imported
        return earlier, later

    def backend_settings(self, backend, key):
        if backend.startswith("local"):
            return {"path": f"states/{key}.tfstate"}
        return dict.fromkeys(("address", "lock_address", "unlock_address"), f"{self.server_url}/{key}")

    def backend_file(self, backend, key):
        if backend == "none":
            return {}
        settings = {} if backend.endswith("backend_config") else self.backend_settings(backend, key)
        lines = (f"{name} = {as_hcl(value)}" for name, value in settings.items())
        return {f"{APP}/backend.tf": _block("terraform", _block(f'backend "{backend.split()[0]}"', *lines))}

    def choose_places(self, backend, *, is_used_by_hand):
        case = self.case
        config = self.backend_settings(backend, "one") if backend.endswith("backend_config") else {}
        workspace = "staging" if not backend.startswith("http") and self.maybe("named workspace", 0.55) else None
        case.prior_place = case.place = Place(workspace, config)
        if not is_used_by_hand:
            return
        if workspace:
            match self.pick("selected workspace", "repeated", "unsaid", "unsaid", "overruled", "in the shell"):
                case "unsaid":
                    case.place, case.cause = Place(None, config), _SELECTED
                case "overruled":
                    case.place = Place(self.chance.choice(["default", "production"]), config)
                case "in the shell":
                    case.place, case.cause = Place(None, config), _OTHER_WORKSPACE
                    case.shell = {"TF_WORKSPACE": workspace}
        elif config and self.pick("backend_config by hand", "repeated", "unsaid") == "unsaid":
            case.place, case.cause = Place(), _INITIALISED

    def fill_shell(self, operation, backend, history):
        case = self.case
        for name, variables in _HABITS.items():
            if self.maybe(f"habit: {name}", 0.25):
                case.habits |= variables
        if case.cause:
            return
        agrees = self.chance.random() < 0.75
        setting = self.chance.choice(["none", "none", "workspace", "values", "resources", "state"])
        command = self.chance.choice(["plan", operation])
        if setting == "workspace" and not backend.startswith("http"):
            self.name_workspace(agrees)
        elif setting == "values" and not (agrees and case.given["inputs"]):  # the upstream lacks that variable
            self.give_value(command, agrees)
        elif setting == "resources":
            self.choose_resources(operation, command, agrees)
        elif setting == "state" and backend.endswith("backend_config") and history == "none":
            flags = (f"-backend-config={name}={value}" for name, value in case.place.backend_config.items())
            self.add_arguments("init", "-backend-config", " ".join(flags), agrees, _OTHER_STATE)
            case.place = case.place if agrees else Place(case.place.workspace)
        elif setting == "state" and backend == "none" and not (case.place.workspace or agrees):
            self.add_arguments(command, "-state", "-state=other.tfstate", False, _OTHER_STATE)

    def name_workspace(self, agrees):
        case, own = self.case, self.case.place.workspace or "default"
        # One shell cannot agree with both the upstream's default workspace and a named one.
        if agrees and own != "default" and case.given["inputs"]:
            return
        case.kinds.add(f"shell: TF_WORKSPACE {'agrees' if agrees else 'differs'}")
        case.shell, case.cause = {"TF_WORKSPACE": own if agrees else "pr-123"}, "" if agrees else _OTHER_WORKSPACE

    def give_value(self, command, agrees):
        case = self.case
        self.files[f"{APP}/extra.tf"] = 'variable "extra" { default = "usual" }\n' + _stored_use("extra", False)
        if self.chance.random() < 0.5:
            self.add_arguments(command, "-var", "-var 'extra=a b'", agrees, _OTHER_VALUES)
            case.given["vars"] |= {"extra": "a b"} if agrees else {}
        else:
            self.add_arguments(command, "-var-file", f"-var-file=../{_FILES['var_files']}", agrees, _OTHER_VALUES)
            case.given["var_files"] |= {"extra": "a b"} if agrees else {}
            if not agrees:
                self.files["settings/other.tfvars"] = 'extra = "a b"\n'
                case.shell = {name: text.replace("first", "other") for name, text in case.shell.items()}

    def choose_resources(self, operation, command, is_allowed):
        target = "-target=terraform_data.replaced"
        if is_allowed and self.case.engine.package == "opentofu" and not {"moved", "removed"} & self.case.kinds:
            self.case.kinds.add("env: -exclude")
            self.case.env[f"TF_CLI_ARGS_{command}"] = "-exclude=terraform_data.replaced"
        elif is_allowed and operation == "apply":
            self.add_arguments("destroy", "another command's", target, True, "")
        else:
            flags = ["-refresh=false", *["-replace=terraform_data.updated", "-destroy"] * (operation == "apply")]
            flag = self.chance.choice([*flags, *[target] * ("moved" not in self.case.kinds)])
            self.add_arguments(command, "a choice of resources", flag, False, _OTHER_RESOURCES)

    def add_arguments(self, command, kind, text, agrees, cause):
        case, name = self.case, f"TF_CLI_ARGS_{command}"
        case.kinds.add(f"shell: {kind} {'agrees' if agrees else 'differs'}")
        case.shell, case.cause = {name: f"{case.habits.get(name, '')} {text}"}, "" if agrees else cause


def _block(header, *lines):
    return "".join([f"{header} {{\n", *(f"  {line}\n" for line in lines), "}\n"])


_ON_DESTROY = _block('provisioner "local-exec"', "when = destroy", 'command = "echo destroyed > forgotten.seen"')


def _stored_use(name, is_sensitive):
    return _block(f'resource "terraform_data" "{name}"', f"input = var.{name}") + _block(
        f'output "{name}"', f"value = var.{name}", f"sensitive = {as_hcl(is_sensitive)}"
    )


def _ephemeral_use(name):
    """No state may hold the value, so a provisioner writes down what it was at the apply."""
    command = as_hcl(f'printf %s "$VALUE" > {name}.seen')
    provisioner = _block(
        'provisioner "local-exec"', f"command = {command}", f"environment = {{ VALUE = jsonencode([var.{name}]) }}"
    )
    return _block(f'resource "terraform_data" "{name}"', "triggers_replace = local.revision", provisioner)
