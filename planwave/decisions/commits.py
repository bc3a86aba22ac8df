"""An HCP run that names no code gets the workspace's default, so two waves may run different commits."""

from collections.abc import Iterable, Mapping

from planwave.report.model import Row


def commit_warnings(rows: Iterable[Row], repositories: Mapping[str, str]) -> list[str]:
    """One for each commit of each later wave that a repository's first wave did not run.

    `repositories` has, by name, those of the workspaces whose code comes from version control.
    """
    waves: dict[str, dict[int, dict[str, None]]] = {}
    for row in rows:
        if row.commit and row.name in repositories:
            waves.setdefault(repositories[row.name], {}).setdefault(row.wave, {})[row.commit] = None
    return [
        f"Wave {wave} runs commit {commit[:12]} of {repository}, which its canaries in wave {first} did not run. "
        "The report has each workspace's commit."
        for repository, commits in waves.items()
        for first in [min(commits)]
        for wave in sorted(commits)
        for commit in commits[wave]
        if commit not in commits[first]
    ]
