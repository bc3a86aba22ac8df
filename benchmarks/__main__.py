"""Times planwave beside Terragrunt and against its targets. Exits 1 on a miss, and 2 if work was left undone."""

import argparse
import compileall
import platform
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarks.figures import WorkNotDone, hardware
from benchmarks.rig import TERRAGRUNT_VERSION, open_rig
from benchmarks.timed.beside_terragrunt import unchanged, uneven, units
from benchmarks.timed.cloud_limits import cloud
from benchmarks.timed.fleet_diff import merge
from benchmarks.timed.large_provider import aws, aws_apply, aws_fresh, aws_large, aws_unchanged, aws_units
from benchmarks.timed.listing import listing
from benchmarks.timed.log_lines import latency, logs
from benchmarks.timed.preview_cost import previews
from benchmarks.timed.simulated import hcp, hcp_logs, hcp_unfiltered, largest, scale
from benchmarks.timed.slow_plan import slow_plan
from benchmarks.timed.start_up import startup
from benchmarks.timed.team_record import team_apply, team_history
from planwave.tofu.engine.program import PINNED_VERSION

_ROWS_OF_AWS = (aws_apply, aws_unchanged, aws_fresh, aws_units)  # run only by name
BENCHMARKS = {
    each.__name__.replace("_", "-"): each
    for each in (
        *(aws, aws_large, *_ROWS_OF_AWS),
        *(startup, slow_plan, listing, latency, logs, unchanged, units, uneven),
        *(scale, largest, hcp, hcp_logs, hcp_unfiltered, merge, cloud),
        *(previews, team_apply, team_history),
    )
}


def main() -> int:
    arguments = _parse_arguments()
    for package in ("blocks", "flows", "planwave", "tasks"):
        compileall.compile_dir(Path(__file__).parent.parent / package, quiet=1)
    print(hardware())
    print(
        f"Python {platform.python_version()}, Prefect {version('prefect')}, OpenTofu {PINNED_VERSION}, "
        f"Terragrunt {TERRAGRUNT_VERSION}"
    )
    if arguments.small:
        print("Toy sizes: the figures say nothing about the targets.")
    code = 0
    for name in arguments.names or [name for name, each in BENCHMARKS.items() if each not in _ROWS_OF_AWS]:
        print(f"\n{name}: {BENCHMARKS[name].__doc__}", flush=True)
        try:
            with open_rig(
                repeats=arguments.repeats, seeds=tuple(arguments.seeds), is_small=arguments.small, tree=arguments.tree
            ) as rig:
                for figure in BENCHMARKS[name](rig):
                    print(figure, flush=True)
                    code = max(code, int(figure.is_missed and not arguments.small))
        except WorkNotDone as error:
            print(f"  NOT DONE: {error}", flush=True)
            code = 2
    return code


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n".join(f"{name:<15} {each.__doc__}" for name, each in BENCHMARKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="the benchmarks to run (default: all)")
    parser.add_argument("--repeats", type=int, default=3, help="runs behind each median (default: 3)")
    parser.add_argument("--seeds", type=int, nargs="+", default=[7, 8, 9], help="of uneven graphs (default: 7 8 9)")
    parser.add_argument("--tree", type=lambda text: Path(text).resolve(), help="real code, for `listing` to read")
    parser.add_argument("--small", action="store_true", help="toy sizes, to try the harness")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in BENCHMARKS]:
        parser.error(f"no benchmark is called {unknown[0]!r}; choose from {', '.join(BENCHMARKS)}")
    if arguments.repeats < 1 or len(set(arguments.seeds)) < len(arguments.seeds):
        parser.error("--repeats must be 1 or more, and the seeds must differ")
    return arguments


if __name__ == "__main__":
    sys.exit(main())
