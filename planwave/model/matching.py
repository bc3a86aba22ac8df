"""Whether a workspace matches names, globs and tags."""

from collections.abc import Collection
from dataclasses import replace
from fnmatch import fnmatchcase

from planwave.workspace import HcpSpec, Workspace


def matches(
    workspace: Workspace, *, select: Collection[str] = (), exclude: Collection[str] = (), tags: Collection[str] = ()
) -> bool:
    """Any of `select` (if there are some), none of `exclude`, and all of `tags`."""
    return (
        (not select or any(is_named(workspace, pattern) for pattern in select))
        and not any(is_named(workspace, pattern) for pattern in exclude)
        and all(tag in workspace.tags for tag in tags)
    )


def is_named(workspace: Workspace, pattern: str) -> bool:
    return pattern in labels_of(workspace) or name_matches(workspace.name, pattern)


def name_matches(name: str, pattern: str) -> bool:
    as_path = pattern.removeprefix("./").rstrip("/")  # as a shell completes a folder's name
    return name in (pattern, as_path) or fnmatchcase(name, as_path)


def is_in_project(workspace: Workspace, project: str | None) -> bool:
    own = workspace.spec.project if isinstance(workspace.spec, HcpSpec) else None
    return project is None or (own is not None and own.casefold() == project.casefold())


def with_project(workspace: Workspace, project: str | None) -> Workspace:
    """For what a query by project has found: some servers give only a project's id with a workspace."""
    if isinstance(workspace.spec, HcpSpec) and workspace.spec.project is None:
        return replace(workspace, spec=replace(workspace.spec, project=project))
    return workspace


def labels_of(workspace: Workspace) -> tuple[str, ...]:
    """Its name and, on HCP Terraform, its id."""
    return (workspace.name, workspace.spec.id) if isinstance(workspace.spec, HcpSpec) else (workspace.name,)
