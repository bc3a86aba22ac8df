"""Where workspaces come from. A new source is a module here, a `FleetEntry` in schema.py, and a row in `SOURCES`."""

from collections.abc import Awaitable, Callable
from typing import Any

from planwave.fleet.sources import folders, hcp, terragrunt
from planwave.fleet.sources.member import Member, SourceContext
from planwave.fleet_file.schema import DiscoverEntry, FleetEntry, FolderEntry, HcpEntry, TerragruntEntry

# A source gets all the entries of its kind at once, by their index in the file, so that it can batch its reads.
Source = Callable[[dict[int, Any], SourceContext], Awaitable[list[Member]]]

# Asked in this order: `discover` passes over the folders that the sources above it have found.
SOURCES: dict[type[FleetEntry], Source] = {
    FolderEntry: folders.path_members,
    TerragruntEntry: terragrunt.unit_members,
    DiscoverEntry: folders.discover_members,
    HcpEntry: hcp.hcp_members,
}
