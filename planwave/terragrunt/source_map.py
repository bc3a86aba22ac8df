"""TG_SOURCE_MAP, by which Terragrunt fetches another source than the one that it renders."""

import re
from collections.abc import Mapping


def mapped_source(source: str, env: Mapping[str, str]) -> str:
    """The whole address is replaced, its `ref` too. Only the folder after `//` stays."""
    pairs = env.get("TG_SOURCE_MAP") or env.get("TERRAGRUNT_SOURCE_MAP") or ""
    targets = {key: target for key, _, target in (pair.strip().partition("=") for pair in pairs.split(","))}
    package, *folder = re.split(r"(?<![:/])//", source.partition("?")[0], maxsplit=1)
    if not (target := targets.get(package)):
        return source
    address, mark, query = target.partition("?")
    inside = "".join(folder) or package.rpartition("/")[2].partition(".")[0]
    return f"{address.rstrip('/')}//{inside.lstrip('/')}{mark}{query}"
