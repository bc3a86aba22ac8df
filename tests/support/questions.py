"""A question that has too much of everything for one screen."""

from planwave.fleet_diff.outliers import Outlier
from planwave.fleet_diff.review import FleetDiff
from planwave.model.report import PolicyResult
from planwave.plan import Action, Change
from planwave.ui import Question
from planwave.vocabulary import Operation
from tests.support.reports import make_row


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
