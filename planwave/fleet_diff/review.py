"""The diff of a whole fleet: its outliers, and a merged diff for each shape."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from planwave.fleet_diff.across_shapes import across_shapes
from planwave.fleet_diff.changes import ReadChanges, WorkspaceChanges
from planwave.fleet_diff.merge import ShapeDiff, merge
from planwave.fleet_diff.outliers import Outlier, by_importance, in_rare_shape, in_values
from planwave.fleet_diff.shapes import group_by_shape
from planwave.fleet_diff.variants import largest_rare
from planwave.model.report import Row
from planwave.plan import Detail


def _no_diff(name: str) -> str:
    return ""


@dataclass(frozen=True)
class FleetDiff:
    """Empty where values are to be left out."""

    outliers: tuple[Outlier, ...] = ()
    shapes: Mapping[str, ShapeDiff] = field(default_factory=dict)  # only those with a plan whose values are recorded
    diff_of: Callable[[str], str] = _no_diff  # one workspace's own, by its name

    @property
    def odd_names(self) -> frozenset[str]:
        return frozenset(name for outlier in self.outliers for name in outlier.names)

    def about(self, names: Collection[str], read: ReadChanges) -> "FleetDiff":
        """For a question: the changes of these plans alone, and how they stand out among all."""
        shapes = {}
        for shape, diff in self.shapes.items():
            if len(own := [name for name in diff.names if name in names]) == len(diff.names) > 1:
                shapes[shape] = diff
            elif plans := {name: plan for name in own if (plan := read(name))}:
                shapes[shape] = merge(plans, guess_patterns=True)
        outliers = (each._replace(names=tuple(name for name in each.names if name in names)) for each in self.outliers)
        return replace(self, outliers=tuple(each for each in outliers if each.names), shapes=shapes)


NO_DIFF = FleetDiff()


def fleet_diff(
    rows: Iterable[Row], read: ReadChanges, diff_of: Callable[[str], str] = _no_diff, known: Iterable[Outlier] = ()
) -> FleetDiff:
    """`known` are the outliers against the workspaces that have no plan."""
    groups = [group for group in group_by_shape(rows) if group.rows[0].plan_detail is not Detail.COUNTS]
    rare_size = largest_rare([len(group.rows) for group in groups])
    shapes: dict[str, ShapeDiff] = {}
    rare: list[dict[str, WorkspaceChanges]] = []
    common: list[dict[str, WorkspaceChanges]] = []
    outliers: list[Outlier] = []
    for group in groups:
        if plans := {name: plan for name in group.names if (plan := read(name))}:
            shapes[group.shape] = merge(plans)
            outliers += in_values(shapes[group.shape])
            (rare if len(group.rows) <= rare_size else common).append(plans)
    if usual := [diff for diff in shapes.values() if len(diff.names) > rare_size]:
        outliers += (outlier for plans in rare for outlier in in_rare_shape(plans, usual))
    flagged = {(name, outlier.address, outlier.text) for outlier in outliers for name in outlier.names}
    for outlier in (*across_shapes(common), *known):
        if names := tuple(name for name in outlier.names if (name, outlier.address, outlier.text) not in flagged):
            outliers.append(outlier._replace(names=names))
            flagged |= {(name, outlier.address, outlier.text) for name in names}
    return FleetDiff(by_importance(outliers), shapes, diff_of)
