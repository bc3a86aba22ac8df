import json

import pytest

from planwave.errors import BadInput
from planwave.fleet.resolve import resolve
from planwave.fleet_file import limits, schema
from planwave.fleet_file.encoding import read_text
from planwave.fleet_file.load import load_fleet
from planwave.options import Options, Selection
from planwave.prepare import load, prepare

ONE = "workspaces: [{path: a}]\n"
FILES = {"a/main.tf": 'variable "replicas" {}', "b/main.tf": 'variable "size" {}', "shared/p.json": ""}


@pytest.mark.parametrize("blank", ["", "~", "NULL", '""', '" \\t"'])
def test_every_key_is_refused_when_blank(write, blank):
    places = [(ONE + "KEY", set(schema.FleetFile.model_fields) - {"workspaces"})]
    places += [(ONE + "defaults: {KEY}", schema.Defaults.model_fields)]
    places += [(ONE + "rollout: {KEY}", schema.RolloutSettings.model_fields)]
    places += [
        (f"workspaces: [{{{kind}: a, KEY}}]", set(entry.model_fields) - {kind, "matrix"})
        for kind, entry in schema.ENTRY_KINDS.items()
    ]
    places += [
        (ONE + "tofu: {KEY}", ["version", "binary", "block"]),
        (ONE + "defaults: {backend_config: {KEY}}", ["path", "key", "prefix"]),
        (ONE + "defaults: {tags: {KEY}}", ["team"]),
        (ONE + "rollout: {waves: [{KEY}]}", ["select", "exclude", "tags"]),
        (ONE + "schedules: [{operation: apply, interval: 1h, KEY}]", ["select", "exclude", "since", "approve_from"]),
        ("x-a: &a {KEY}\nworkspaces: [{<<: *a, path: a, matrix: {e: [1]}}]", ["workspace"]),
    ]
    for text, keys in places:
        for key in keys:
            with pytest.raises(BadInput, match=rf"yaml:\d: \S*{key}: must not be empty"):
                load_fleet(write({"planwave.yaml": text.replace("KEY", f"{key}: {blank}")}))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("defaults: {vars: {a: }}", r'defaults.vars.a: must not be empty.*write null or ""'),
        ("defaults: {vars: {a: {b: }}}", "defaults.vars.a.b: must not be empty"),
        ("defaults: {env: {A: }}", "env.A: must not be empty"),
        ("defaults:\n  var_files:\n    -\n", r":4: defaults.var_files\[0\]: must not be empty"),
        ("rollout: {waves: [{tags: [~]}]}", "must not be empty"),
        ('rollout: {check: [""]}', "must not be empty"),
        ("schedules: [{operation: apply, interval: 1h, select: []}]", "would select everything"),
        ('defaults: {env: {AWS_PROFILE: "${PROFILE}"}}', "not be expanded; write `AWS_PROFILE: {from_env: PROFILE}`"),
        ('defaults: {env: {PATH: "bin:$PATH"}}', "not be expanded"),
        ('defaults: {env: {PATH: "$PATH:bin"}}', "export the whole value"),
        ("defaults: {workspace: pr-$NUMBER}", "not be expanded"),
        ("defaults: {workspace: $env}", "not be expanded"),
        ('defaults: {workspace: "${env}-eu"}', "not be expanded"),
        ('defaults: {workspace: "{{ env }}"}', "not be expanded"),
        ('defaults: {backend_config: {key: "${{ inputs.env }}/app"}}', "not be expanded"),
        ('defaults: {backend_config: {key: "$(Stage)/app"}}', "not be expanded"),
        ('defaults: {env: {TF_HTTP_ADDRESS: "http://states/${var.env}"}}', "not be expanded"),
        ('defaults: {backend_config: {key: "{env}/app"}}', "has {env}, which only"),
    ],
)
def test_what_a_template_leaves_behind_is_refused(write, text, message):
    with pytest.raises(BadInput, match=message):
        load_fleet(write({"planwave.yaml": ONE + text}))


def test_a_value_may_be_blank_on_purpose(write):
    text = """
    x-unused: {workspace: }
    workspaces:
      - path: a
        vars: {a: null, b: "", c: [~, " "], workspace: "", select: [], script: "echo ${HOME}"}
        env: {A: "", B: "pa$WORD", C: "$1 ${lower}", D: "arn:${AWS::Partition}:s3"}
        backend_config: {workspace_key_prefix: "", profile: null}
        env_command: [./x, ""]
        tags: []
      - {discover: "*", matrix: {e: [1]}, backend_config: {key: "{path}/{e}"}}
    """
    entry, _ = load_fleet(write({"planwave.yaml": text})).entries
    assert (entry.vars["a"], entry.vars["b"], entry.vars["c"]) == (None, "", [None, " "])
    assert (entry.env["A"], entry.env_command) == ("", ("./x", ""))


@pytest.fixture
def refusal(write, tofu):
    async def of(text, operation="plan", **flags):
        root = write(FILES | {"planwave.yaml": f"tofu: {{binary: {tofu}}}\n{text}"})
        try:
            async with prepare(load(Options(operation=operation, fleet=root, **flags))):
                return None
        except BadInput as error:
            return str(error)

    return of


BOTH = "workspaces: [{path: a, tags: dev}, {path: b, tags: prod}]\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("workspaces: [{path: a, vars: {replica: 5}}]", ":2: `vars` sets 'replica'"),
        ("workspaces: [{path: a, vars: {size: 5}}, {path: b, vars: {size: 5}}]", "`vars` sets 'size'"),
        (BOTH + "defaults: {vars: {siez: 5}}", "did you mean 'size'?"),
        ("workspaces: [{discover: '*', exclude: [a, bb]}]", "`exclude` has 'bb', which matches nothing"),
        ("workspaces: [{path: a, watch: [shared/*.json, share/*]}]", "`watch` has 'share/*'"),
        (BOTH + "rollout: {waves: [{tags: [deev]}]}", "wave 1 has the tag 'deev'"),
        (BOTH + "rollout: {waves: [{select: [a, c]}]}", "wave 1 has 'c'"),
        (BOTH + "rollout: {waves: [{tags: [dev, prod]}]}", "wave 1 applies to no workspace"),
        (BOTH + "policies: [{name: p, command: ['true'], tags: prd}]", "the policy 'p' has the tag 'prd'"),
    ],
)
async def test_what_reaches_nothing_is_refused(refusal, text, message):
    assert message in await refusal(text)


@pytest.mark.parametrize(
    "text",
    [
        BOTH + "defaults: {vars: {size: 5}}",
        "workspaces: [{discover: '*', vars: {size: 5}}]",
        "workspaces: [{path: '{p}', matrix: {p: [a, b]}, vars: {size: 5}}]",
        "x-v: &v {size: 5}\nworkspaces: [{path: a, vars: {<<: *v, replicas: 1}}, {path: b, vars: *v}]",
        "workspaces: [{path: a}, {path: b, vars: {siez: 5}, watch: x}]",
        "workspaces: [{discover: '*', exclude: ['./b/'], watch: shared}]",
        BOTH + "rollout: {waves: [{tags: [dev]}, {tags: [prod]}]}",
    ],
)
async def test_what_reaches_some_workspace_is_fine_whatever_the_selection(refusal, text):
    assert await refusal(text, select=["a"]) is None


@pytest.mark.parametrize(
    ("variables", "meant"),
    [
        ("replica: 5", "replicas"),
        ("siez: 5", "size"),
        ("Size: 5", "size"),
        ("sizes: 5", "size"),
        ("sizes: 5, size: 5", None),
        ("site: 5, owner: 5", None),
    ],
)
async def test_code_that_cannot_be_read_excuses_no_misspelling(write, variables, meant):
    text = f"workspaces: [{{path: a}}, {{path: b}}, {{path: unread}}]\ndefaults: {{vars: {{{variables}}}}}"
    root = write(FILES | {"unread/main.tf": "variable {{{", "planwave.yaml": text})
    slips = (await resolve(load_fleet(root), Selection(), None)).slips
    assert [f"did you mean {meant!r}? If it is for unread" in slip.message for slip in slips] == [True] * bool(meant)


async def test_an_exclude_flag_and_a_check_are_not_dropped(refusal):
    assert "--exclude 'bb' matches no workspace" in await refusal(BOTH, "destroy", exclude=["bb"], auto_approve=True)
    text = BOTH + "rollout: {check: ['true']}"
    assert "`check` will not run" in await refusal(text, "apply", auto_approve=True)
    assert await refusal(text, "apply", auto_approve=True, waves="1") is None


def test_a_file_with_too_many_values_is_refused_unparsed(write):
    with pytest.raises(BadInput, match="limit of 300,000 values"):
        load_fleet(write({"planwave.yaml": "}" + ONE + "x-a: [" + "1," * limits.MAX_WRITTEN_VALUES + "]"}))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32-le", "cp1252"])
@pytest.mark.parametrize(
    "text", ["a\n", "café\n", "!@#$%^&*()_+{}|:<>?~€§¶±\n", json.dumps({"coding": "cp1252"}) + "é"]
)
def test_short_or_odd_text_is_read_as_it_was_saved(tmp_path, encoding, text):
    (path := tmp_path / "names").write_text(text, encoding=encoding, newline="\r\n")
    assert read_text(path) == text


async def test_a_default_that_no_entry_takes_is_refused(write):
    text = "defaults: {backend_config: {bucket: b}}\nworkspaces: [{terragrunt: '*', exclude: old}]"
    root = write({"planwave.yaml": text, "live/terragrunt.hcl": "", "old/terragrunt.hcl": ""})
    (slip,) = (await resolve(load_fleet(root), Selection(), None, evaluates_units=False)).slips
    assert "'backend_config' does not go with `terragrunt`" in slip.message
