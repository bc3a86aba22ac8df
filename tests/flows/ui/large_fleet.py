"""Sixty workspaces with long names, whose plans have five shapes. One runs real OpenTofu; the rest are simulated."""

from itertools import product

from planwave.simulator import Change, Script
from tests.support.modules import fleet_file, module

SERVICES = ("checkout-api", "fraud-scoring", "invoice-export", "ledger-database", "settlement-batch")
REGIONS = ("ap-southeast-2", "eu-central-1", "us-east-1", "us-west-2")
STAGES = ("development", "production", "staging")
NAMES = ["-".join(("payments", *words)) for words in product(STAGES, REGIONS, SERVICES)]

LOCAL = NAMES[0]
DELETING = [name for name in NAMES if "ledger" in name and "staging" in name]
REPLACING = [name for name in NAMES if "settlement" in name and "production-us" in name]
OUTLIER = "payments-production-eu-central-1-checkout-api"
FAILING = "payments-production-us-east-1-fraud-scoring"
CAUSE = "AccessDenied: not authorized to perform ec2:AuthorizeSecurityGroupIngress"
SECRET = "correct-horse-battery"


def script_of(name):
    cidr = "0.0.0.0/0" if name == OUTLIER else "10.20.0.0/16"
    rule = Change("module.network.aws_security_group.ingress", "update", {"cidr": "10.0.0.0/8"}, {"cidr": cidr})
    if name in DELETING:
        return Script([Change("module.storage.aws_db_instance.read_replica", "delete", {"engine": "postgres"})])
    if name in REPLACING:
        return Script([Change("module.workers.aws_instance.batch", "replace", {"ami": "ami-1"}, {"ami": "ami-2"})])
    if "invoice" in name:
        return Script([Change("aws_sqs_queue.exports", after={"name": name, "key": SECRET}, sensitive=["key"])])
    return Script([rule], fail_applies=int(name == FAILING), error=CAUSE)


def add_large_fleet(served, folder, local_command):
    for name in NAMES[1:]:
        served.simulator.add_workspace(name, script_of(name))
    module(folder / LOCAL, run=local_command)
    entries = [LOCAL, *({"hcp": name} for name in NAMES[1:])]
    hcp = {"organization": served.simulator.organization}
    fleet_file(folder, entries, hcp=hcp, rollout={"retries": 0, "concurrency": 20})
