"""A fleet whose states are in the team's bucket, and commands on it in the test's own process."""

import json

from flows.cli.app import run
from tests.support.units import FleetRollout


def s3_settings(bucket, key):
    return {
        "bucket": bucket.name,
        "key": f"states/{key}",
        "region": "us-east-1",
        "endpoints": {"s3": bucket.endpoint},
        **dict.fromkeys(("use_path_style", "skip_credentials_validation", "skip_metadata_api_check"), True),
        "skip_requesting_account_id": True,
    }


def s3_backend(bucket, key):
    settings = "".join(f"{name} = {json.dumps(value)}\n" for name, value in s3_settings(bucket, key).items())
    return f'terraform {{\nbackend "s3" {{\n{settings}}}\n}}\n'


async def rolled_out(clone, operation="apply", **flags):
    with clone.active():
        return await FleetRollout(clone.folder, operation, **flags).run()


def command(clone, capsys, name, *arguments):
    """Its exit code and its JSON."""
    capsys.readouterr()
    with clone.active():
        code = run([name, str(clone.folder), *map(str, arguments), "--json"])
    return code, json.loads(capsys.readouterr().out)
