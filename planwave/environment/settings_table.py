"""Every variable and argument that the engines and Terragrunt read, and what planwave does with each.

From the sources of OpenTofu 1.12, Terraform 1.17 and Terragrunt 1.0 and 1.1. A variable that is not here is passed on
as it is: it belongs to a backend or a provider, or nothing reads it. An argument that is not here is refused.
"""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cache


class Treatment(Enum):
    HONOURED = auto()  # passed on
    HARMLESS = auto()  # not passed on: it changes no state, unit, resource or value
    REFUSED = auto()  # unless it agrees with the fleet file and the flags; never passed on from the shell


class Origin(Enum):
    SHELL = auto()
    ENV = auto()  # an entry's, a block's, or what an `env_command` prints
    UNIT = auto()  # `extra_arguments`


@dataclass(frozen=True)
class Row:
    treatment: Treatment
    instead: str = ""  # what to write in its place
    commands: tuple[str, ...] = ()  # those of planwave's engine commands that get this argument
    honoured_in: tuple[Origin, ...] = ()  # where a refused argument is honoured after all
    default: bool | None = None  # of a switch, which is harmless while it has that value


_HONOURED, _HARMLESS = Row(Treatment.HONOURED), Row(Treatment.HARMLESS)
_UNIT, _FLEET = (Origin.UNIT,), (Origin.ENV, Origin.UNIT)
_IN_ENV = 'Write `env: {TF_CLI_ARGS_plan: "ARGUMENT"}` in its entry'
_BY_HAND = "Give it to one command, as in `planwave exec NAME -- COMMAND ARGUMENT`"


def _passed_to(*commands: str) -> Row:
    return Row(Treatment.HONOURED, commands=commands)


def _refused(instead: str, honoured_in: tuple[Origin, ...] = (), default: bool | None = None, *to: str) -> Row:
    return Row(Treatment.REFUSED, instead, to, honoured_in, default)


# A final `=` marks an argument that takes a value. A final `*` stands for any ending. `TG+NAME` is both TG_NAME and
# the deprecated TERRAGRUNT_NAME.
_ROWS = {
    # The engines' variables.
    "TF_WORKSPACE": _refused("Write `workspace: VALUE` in its entry, or select only entries that have that"),
    "TF_DATA_DIR": _refused("Write the workspace that is selected there as `workspace: NAME` in its entry"),
    """TF_VAR_* TF_ENCRYPTION TF_HTTP_* TF_CLOUD_* TF_TOKEN_* TF_FORCE_LOCAL_BACKEND TF_CLI_CONFIG_FILE TERRAFORM_CONFIG
    TF_PLUGIN_CACHE_* TF_REATTACH_PROVIDERS TF_DISABLE_PLUGIN_TLS TF_REGISTRY_* TF_PROVIDER_DOWNLOAD_RETRY
    TF_STATE_PERSIST_INTERVAL TF_TEMPLATE_RECURSION_DEPTH TF_WARN_OUTPUT_ERRORS TF_APPEND_USER_AGENT TF_POLICY_*
    TF_STACKS_* TF_ENABLE_PLUGGABLE_STATE_STORAGE TF_GRAPH_TRACE TOFU_CPU_PROFILE TOFU_X_EXPERIMENTAL_RUNTIME
    OPENTOFU_ENFORCE_GPG_* OPENTOFU_STATEFILE_PROVIDER_ADDRESS_TRANSLATION""": _HONOURED,
    "TF_INPUT TF_IN_AUTOMATION TF_LOG* TF_TEMP_LOG_PATH": _HARMLESS,
    # The engines' arguments, which TF_CLI_ARGS and TF_CLI_ARGS_command hold too.
    "-lock -lock-timeout=": _passed_to("init", "plan", "apply"),
    "-parallelism=": _passed_to("plan", "apply"),
    "-plugin-dir= -lockfile= -ignore-remote-version": _passed_to("init"),
    "-suppress-forget-errors": _passed_to("apply"),
    """-no-color -input -auto-approve -json -json-into= -out= -detailed-exitcode -compact-warnings -concise
    -consolidate-warnings -consolidate-errors -deprecation= -show-sensitive -backup= -reconfigure
    -test-directory=""": _HARMLESS,
    "-var=": _refused("Write `vars: {KEY: ...}` in its entry, or pass `--var KEY=...`", _UNIT),
    "-var-file=": _refused("Write `var_files: [VALUE]` in its entry", _UNIT),
    "-backend-config=": _refused("Write `VALUE` in its entry", _UNIT),
    "-state= -state-out=": _refused(
        'Give it a `backend "local" {}` block, and write `backend_config: {path: VALUE}` in its entry'
    ),
    "-target=": _refused("Pass `--target VALUE`", _UNIT),
    "-target-file=": _refused("Pass `--target ADDRESS` for each of its lines", _UNIT),
    "-replace=": _refused("Pass `--replace VALUE`", _UNIT),
    "-exclude= -exclude-file=": _refused(_IN_ENV, _FLEET, None, "plan"),
    "-refresh": _refused(_IN_ENV, _FLEET, True, "plan"),
    "-destroy": _refused("Run `planwave destroy`", default=False),
    "-refresh-only": _refused("Run `planwave drift`, or pass `--refresh-only`", default=False),
    "-upgrade": _refused("Pass `--upgrade`", _UNIT, False),
    "-migrate-state -force-copy": _refused("Run the engine's `init -migrate-state` in the folder, once", _UNIT, False),
    "-backend -cloud -get": _refused(_BY_HAND, _UNIT, True),
    "-chdir=": _refused("Write `path: VALUE` in its entry"),
    """-from-module= -generate-config-out= -invoke= -policies= -allow-deferral -state-provider-lock-file=
    -enable-pluggable-state-storage-experiment -allow-missing -backup-out= -check -cloud-run= -config -diff -draw-cycles
    -destination-provider-lock-file= -source-provider-lock-file= -dry-run -enable-plugin-cache -plugin-cache-dir=
    -filter= -force -format= -fs-mirror= -net-mirror= -platform= -id= -junit-xml= -list -lock-file= -module= -plan
    -module-depth= -no-tests -or-create -query -raw -recursive -repair -run-parallelism= -scope= -type= -update -verbose
    -write -v -version -h -help""": _refused(_BY_HAND),
    # Terragrunt's variables.
    """TG+FEATURE TG+SOURCE_MAP TG+DOWNLOAD_DIR TERRAGRUNT_DOWNLOAD TG_NO_HOOKS TG+EXPERIMENT* TG+STRICT_MODE
    TG+STRICT_CONTROL TG+IAM_* TG+AUTH_PROVIDER_CMD TG_NO_DISCOVERY_AUTH_PROVIDER_CMD TG_BACKEND_*
    TERRAGRUNT_FAIL_ON_STATE_BUCKET_CREATION TG+DISABLE_BUCKET_UPDATE TG+PROVIDER_CACHE* TG+ENGINE_* TG_NO_ENGINE
    TG_NO_CAS TG_CAS_CLONE_DEPTH TG_TF_REGISTRY_TOKEN TG_TF_DEFAULT_REGISTRY_HOST TG_NO_STACK_VALIDATE
    TG_DESTROY_DEPENDENCIES_CHECK TG_NO_DESTROY_DEPENDENCIES_CHECK TG+USE_PARTIAL_PARSE_CONFIG_CACHE
    TG_VERSION_MANAGER_FILE_NAME TG+TELEMETRY_* TG_PROFILE_*""": _HONOURED,
    """TG+NON_INTERACTIVE TG+NO_COLOR TG+LOG_* TG_NO_TIP* TG_TF_FORWARD_STDOUT TERRAGRUNT_FORWARD_TF_STDOUT
    TERRAGRUNT_INCLUDE_MODULE_PREFIX TERRAGRUNT_DISABLE_LOG_FORMATTING TERRAGRUNT_TF_LOGS_TO_JSON TG+JSON* TG+OUT_DIR
    TG_REPORT_* TG_SUMMARY_* TG_INPUTS_DEBUG TERRAGRUNT_DEBUG TG_ALL TG+PARALLELISM TG_NO_AUTO_* TERRAGRUNT_AUTO_*
    TG+DISABLE_COMMAND_VALIDATION TG_DEPENDENCY_FETCH_OUTPUT_FROM_STATE TG_NO_DEPENDENCY_FETCH_OUTPUT_FROM_STATE
    TERRAGRUNT_FETCH_DEPENDENCY_OUTPUT_FROM_STATE TG_QUEUE_IGNORE_DAG_ORDER TERRAGRUNT_IGNORE_DEPENDENCY_ORDER
    TG_QUEUE_EXCLUDE_EXTERNAL TERRAGRUNT_IGNORE_EXTERNAL_DEPENDENCIES TG_QUEUE_STRICT_INCLUDE TERRAGRUNT_STRICT_INCLUDE
    TG_FILTER_ALLOW_DESTROY TG+GRAPH_ROOT TG_QUEUE_CONSTRUCT_AS TG_FORMAT TG_DAG TG_HIDDEN TG_NO_HIDDEN TG_DEPENDENCIES
    TG_EXCLUDE TG_INCLUDE TG_READING TG_EXTERNAL TG_RENDER_* TERRAGRUNT_WITH_METADATA""": _HARMLESS,
    "TG_TF_PATH TERRAGRUNT_TFPATH": _refused("Write `tofu: {binary: VALUE}` in the fleet file"),
    "TG+WORKING_DIR": _refused("Pass `--select 'VALUE/**'`"),
    "TG+CONFIG": _refused("Name the unit's file `terragrunt.hcl`"),
    "TG+SOURCE": _refused("Write that `source` in the unit's `terraform` block, or set TG_SOURCE_MAP"),
    "TG+SOURCE_UPDATE": _refused("Give the unit's `source` a new `ref`", default=False),
    "TG_GRAPH": _refused("Pass `--select NAME --with-downstream`", default=False),
    """TG_FILTER TG_QUEUE_INCLUDE_DIR TERRAGRUNT_INCLUDE_DIR TG+QUEUE_INCLUDE_UNITS_READING TG_UNITS_THAT_INCLUDE
    TERRAGRUNT_MODULES_THAT_INCLUDE TG_DISCOVERY_BOUNDARY""": _refused("Pass `--select PATTERN`"),
    """TG_QUEUE_EXCLUDE_DIR TERRAGRUNT_EXCLUDE_DIR TG_QUEUE_EXCLUDES_FILE
    TERRAGRUNT_EXCLUDES_FILE""": _refused("Pass `--exclude PATTERN`"),
    "TG_FILTER_AFFECTED": _refused("Pass `--since main`", default=False),
    "TG_FILTERS_FILE": _refused("Save those filters as `.terragrunt-filters`"),
    "TG_NO_FILTERS_FILE": _refused("Remove `.terragrunt-filters`", default=False),
    "TG_QUEUE_INCLUDE_EXTERNAL TERRAGRUNT_INCLUDE_EXTERNAL_DEPENDENCIES": _refused(
        "Write a `- terragrunt: PATH` entry for each outside dependency, and pass `--with-upstream`", default=False
    ),
    "TG_FAIL_FAST": _refused("Pass `--max-failures 0`", default=False),
    "TG_QUEUE_IGNORE_ERRORS TERRAGRUNT_IGNORE_DEPENDENCY_ERRORS": _refused(
        "After a failure, pass `--select NAME` for the units that were skipped", default=False
    ),
    "TG_NO_DEPENDENCY_OUTPUTS": _refused("Write `skip_outputs = true` in the `dependency` block", default=False),
    "TG_NO_STACK_GENERATE": _refused("Make your edits in the stack file or in its units' sources", default=False),
}


def _spellings(name: str) -> list[str]:
    return [f"{prefix}_{name[3:]}" for prefix in ("TG", "TERRAGRUNT")] if name.startswith("TG+") else [name]


TABLE = {each: row for names, row in _ROWS.items() for name in names.split() for each in _spellings(name)}
_BEGINNINGS = {name.removesuffix("*"): row for name, row in TABLE.items() if name.endswith("*")}


@cache
def row_of_variable(name: str) -> Row | None:
    return TABLE.get(name) or next((row for start, row in _BEGINNINGS.items() if name.startswith(start)), None)


def row_of_argument(flag: str) -> Row | None:
    return TABLE.get(flag) or TABLE.get(f"{flag}=")


def takes_value(flag: str) -> bool:
    return f"{flag}=" in TABLE
