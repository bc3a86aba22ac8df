"""An apply of 60 workspaces whose long names differ only in the middle, with five shapes, waves and failures."""

from planwave.model.report import PolicyResult
from planwave.vocabulary import Outcome
from tests.support.samples.fleet_diffs import resource, roll_out
from tests.support.samples.reports import at, make_report, make_row

REGIONS = ("eu-central-1", "us-east-1", "ap-southeast-2")
SERVICES = (
    *("accounts", "billing", "catalog", "checkout", "delivery", "fraud", "gateway", "identity", "invoices"),
    *("ledger", "loyalty", "notifications", "orders", "payouts", "pricing", "refunds", "search", "tax"),
)
DENIED = (
    "Error: updating IAM Role (ci): operation error IAM: TagRole, https response error StatusCode: 403, "
    "AccessDenied: arn:aws:sts::123456789012:assumed-role/deployer is not authorized to perform iam:TagRole"
)
NO_OWNER = PolicyResult(name="owner", result="warned", message="aws_sqs_queue.jobs has no owner tag")


def name_of(region, part):
    return f"production/{region}/{part}/application-infrastructure"


async def long_named_apply(home):
    """The report and the fleet diff. The plans go through a real rollout; the outcomes and times are made up."""
    graph = {name_of(region, "network"): [] for region in REGIONS}
    for region in REGIONS:
        graph[name_of(region, "cluster")] = [name_of(region, "network")]
    for region in REGIONS:
        for service in SERVICES:
            ledger = [name_of(region, "ledger")] if service in ("payouts", "refunds") else []
            graph[name_of(region, service)] = [name_of(region, "cluster"), *ledger]
    rollout = await roll_out(home, {name: _plan(*name.split("/")[1:3]) for name in graph})
    planned = {row.name: row for row in rollout.report.workspaces}
    rows, ends = {}, {}
    for index, (name, after) in enumerate(graph.items()):
        wave = 1 + (index >= 1) + (index >= 10) + (index >= 42)
        gate = [ends[row.name] + 5 for row in rows.values() if row.wave < wave and row.name in ends]
        fields = {"wave": wave, "after": after, "state": f"s3://acme-state/{name}/terraform.tfstate"}
        if failed := next((other for other in after if rows[other].outcome is not Outcome.APPLIED), None):
            rows[name] = make_row(name, Outcome.SKIPPED, reason=f"{failed} failed", **fields)
            continue
        start = max([0, *gate, *(ends[other] for other in after)])
        ends[name] = start + 20 + index * 7 % 45
        outcome, reason = _ending(*name.split("/")[1:3])
        fields |= {"shape": planned[name].shape, "reason": reason, "ran": (start, ends[name]), "log_bytes": 4200}
        fields |= {"policies": (NO_OWNER,) if "/orders/" in name else ()}
        fields |= {"resource_times": {"aws_iam_role.ci": index % 13}}
        rows[name] = make_row(name, outcome, *planned[name].resources, **fields)
    report = make_report(*rows.values(), finished_at=at(max(ends.values())), fleet="infra")
    return report, rollout.journal.fleet_diff(report.workspaces)


def _plan(region, part):
    tags = {"team": "platform", "cost_centre": "4711" if (region, part) != ("us-east-1", "search") else "4117"}
    retag = resource({"tags": tags}, {"tags": {"team": "platform"}}, "aws_iam_role.ci")
    match part:
        case "network":
            return resource({"cidr_blocks": ["10.0.0.0/8"]}, {"cidr_blocks": ["10.0.0.0/16"]}, "aws_security_group.vpn")
        case "cluster":
            return resource({"version": "1.33"}, {"version": "1.32"}, "module.kubernetes.aws_eks_cluster.main")
        case "orders":
            return [retag, resource({"name": f"orders-{region}", "delay_seconds": 5}, None, "aws_sqs_queue.jobs")]
        case "catalog" if region == "us-east-1":
            return resource(None, {"engine": "postgres", "identifier": "catalog"}, "aws_db_instance.main")
    return retag


def _ending(region, part):
    match region, part:
        case ("us-east-1", "catalog"):
            return Outcome.HELD, "the plan deletes aws_db_instance.main"
        case ("ap-southeast-2", "ledger" | "tax"):
            return Outcome.FAILED, DENIED
    return Outcome.APPLIED, None
