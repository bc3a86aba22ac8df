"""Questions about made-up plans."""

from planwave.fleet_diff.changes import WorkspaceChanges
from planwave.fleet_diff.outliers import Outlier
from planwave.fleet_diff.review import FleetDiff, fleet_diff
from planwave.model.report import PolicyResult
from planwave.plan import Action, Change
from planwave.ui import Question
from planwave.vocabulary import Operation
from tests.support.samples.fleet_diffs import plan_with, resource
from tests.support.samples.reports import make_row


def question_about(size):
    """One change to that many workspaces of 1,000 at most. The first has two odd values."""

    def plan(number, name):
        after = {"cidr": "10.0.0.0/16", "port": 443} if number else {"cidr": "0.0.0.0/0", "port": 22}
        after["role"] = f"arn:aws:iam::123456789012:role/platform/network/security_group_{name}_flow_logs"
        return plan_with(resource(after, {"cidr": "10.0.0.0/8", "port": 80}, "module.network.aws_security_group.web"))

    return _question({(name := f"app-{number:03}"): plan(number, name) for number in range(max(size, 3))}, size)


def question_about_a_copied_id():
    """Three environments, of which prod has dev's network."""
    ids = {"dev": "vpc-0a1b2c3d", "prod": "vpc-0a1b2c3d", "staging": "vpc-9f8e7d6c"}
    return _question({name: plan_with(resource({"vpc_id": each})) for name, each in ids.items()}, 3)


def _question(plans, size):
    read = {name: WorkspaceChanges((("workspace", name),), each.resource_diffs) for name, each in plans.items()}.get
    rows = tuple(make_row(name, None, *each.changes) for name, each in plans.items())
    diff = fleet_diff(rows, read).about(list(plans)[:size], read)
    return Question(Operation.APPLY, rows[:size], str, "plans", 86_400, diff)


def crowded_question():
    """1,000 plans in 100 shapes, of which 40 delete. Names, addresses and values are long, and some are wide."""

    def row(number):
        shape = number % 100
        address = f"module.{'platform_' * 9}.aws_db_instance.n{shape}"
        change = Change(address=address, action=Action.DELETE if shape < 40 else Action.CREATE)
        warning = PolicyResult(name="tags", result="warned", message=f"{'WWW ' * 99}\n\n# {shape}")
        return make_row(f"{number}-{'環境' * 9}/{'payments-' * 9}{number}", None, change, policies=(warning,))

    rows = tuple(map(row, range(1000)))
    outliers = [Outlier((each.name,), "fw.main", f'rule = "{"`odd` " * 60}"', "9 others: 1") for each in rows[::7]]
    return Question(Operation.APPLY, rows, lambda name: f"+ {name}", "plans", 86_400, FleetDiff(tuple(outliers)))
