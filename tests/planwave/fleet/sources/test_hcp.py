from dataclasses import replace

import pytest

from planwave.errors import BadInput
from planwave.model.catalog import Query
from planwave.model.matching import is_in_project, matches
from planwave.workspace import Edge, HcpSpec, Origin, Workspace

HCP = "hcp: {organization: acme}\n"


class ListedCatalog:
    """base triggers mid, which triggers top."""

    def __init__(self, ignores_filters=False):
        tags = {"top": ("prod",), "mid": (), "base": ("prod",), "lone": ()}
        self.workspaces = [
            Workspace(name, "hcp", f"hcp:{name}", HcpSpec("acme", f"ws-{name}", name, f"{name} project"), tags=own)
            for name, own in tags.items()
        ]
        self.ignores_filters = ignores_filters
        self.queries, self.asked = [], []

    async def find(self, query):
        self.queries.append(query)
        wanted = {"select": query.names, "exclude": query.exclude, "tags": query.tags}
        return [
            each
            for each in self.workspaces
            if self.ignores_filters or (matches(each, **wanted) and is_in_project(each, query.project))
        ]

    async def trigger_sources(self, workspaces):
        self.asked += [each.name for each in workspaces]
        return {each.name: {"top": ["mid"], "mid": ["base"]}.get(each.name, []) for each in workspaces}


@pytest.mark.parametrize("ignores_filters", [False, True])
@pytest.mark.parametrize(
    ("flags", "selected", "asked"),
    [
        ({"select": ["ws-top"]}, "top", ""),
        ({"project": "mid project"}, "mid", ""),
        ({"tag": ["prod"]}, "base top", "base mid top"),
        ({"tag": ["prod"], "no_infer": True}, "top base", ""),
        ({"select": ["mid"], "with_upstream": True}, "base mid", "base mid"),
        ({"select": ["mid"], "with_downstream": True}, "mid top", "base lone mid top"),
        ({"all": True, "exclude": ["lone"]}, "base mid top", "base mid top"),
    ],
)
async def test_selecting_from_an_organization(resolved, ignores_filters, flags, selected, asked):
    catalog = ListedCatalog(ignores_filters)
    result = await resolved(modules="not-discovered", organization="acme", catalog=catalog, **flags)
    assert (result.selected, sorted(catalog.asked)) == (selected.split(), asked.split())


class TerseCatalog(ListedCatalog):
    """Never names a project, and shows key=value tags only to a query that has one."""

    async def find(self, query):
        found = await super().find(replace(query, tags=("prod",) if query.tags else ()))
        return [replace(each, spec=replace(each.spec, project=None), tags=query.tags) for each in found]


@pytest.mark.parametrize("text", [None, HCP + "workspaces: [{hcp: {select: '*'}}]"], ids=["organization", "file"])
@pytest.mark.parametrize("flags", [{"project": "top project"}, {"tag": ["env=prod"], "select": ["*o*"]}], ids=str)
async def test_what_a_server_tells_only_when_asked(resolved, text, flags):
    assert (await resolved(text, organization="acme", catalog=TerseCatalog(), **flags)).selected == ["top"]


async def test_the_selection_goes_into_the_query(resolved):
    catalog = ListedCatalog()
    await resolved(organization="acme", catalog=catalog, tag=["prod"], no_infer=True)
    assert catalog.queries == [Query(tags=("prod",))]


@pytest.mark.parametrize(("flags", "message"), [({}, "or --all"), ({"select": ["bsae"]}, "did you mean 'base'")])
async def test_an_organization_needs_a_real_selection(resolved, flags, message):
    with pytest.raises(BadInput, match=message):
        await resolved(organization="acme", catalog=ListedCatalog(), **flags)


async def test_a_mixed_fleet(resolved):
    text = HCP + "defaults: {vars: {a: 1}}\nworkspaces: [{path: app}, {hcp: {tags: prod}}, {hcp: ws-base, tags: own}]"
    app = 'data "tfe_outputs" "x" {\n workspace = "base"\n}\nlocals { a = data.tfe_outputs.x.values.id }'
    result = await resolved(text, files={"app/main.tf": app}, catalog=ListedCatalog(ignores_filters=True))
    assert result.selected == ["top", "base", "app"]
    assert result.workspaces["app"].edges == (Edge("base", Origin.TFE_OUTPUTS, frozenset({"id"})),)
    assert (result.workspaces["base"].tags, result.workspaces["base"].vars) == (("prod", "own"), {"a": 1})
    assert [str(each) for each in result.unresolved] == ["top: run trigger from mid: it is not in this fleet"]


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ("{hcp: lonee}", ":2: no HCP workspace 'lonee'.*did you mean 'lone'"),
        ("{hcp: {select: x*}}", "matches no HCP workspace"),
        ("{hcp: top}, {hcp: ws-top}", "duplicate workspace name"),
    ],
)
async def test_bad_entries(resolved, entries, message):
    with pytest.raises(BadInput, match=message):
        await resolved(f"{HCP}workspaces: [{entries}]", catalog=ListedCatalog())


async def test_a_cloud_block_collides_with_the_workspace_that_it_names(resolved):
    cloud = 'terraform {\n cloud {\n organization = "acme"\n workspaces { name = "top" }\n }\n}'
    text = HCP + "workspaces: [{hcp: top}, {path: m}]"
    result = await resolved(text, files={"m/main.tf": cloud}, catalog=ListedCatalog())
    assert [each.workspaces for each in result.collisions] == [("top", "m")]


async def test_a_selector_whose_pattern_matches_nothing_in_the_organization_is_a_slip(resolved):
    text = HCP + "workspaces: [{hcp: {select: ['*', lone], exclude: [mid, bsae], tags: prod}}]"
    (slip,) = (await resolved(text, catalog=ListedCatalog())).slips
    assert "`exclude` has 'bsae'" in slip.message
