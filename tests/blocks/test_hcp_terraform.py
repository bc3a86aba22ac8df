import pytest

from blocks import hcp_terraform
from blocks.hcp_terraform import HcpTerraform
from planwave.simulator import Simulator
from planwave.specs.backend_settings import HcpSettings
from tests.planwave.hcp.harness import quick


async def test_the_blocks_address_beats_the_files_and_the_environments(monkeypatch):
    with Simulator(quick()) as ours, Simulator(quick()) as other:
        monkeypatch.setenv("TFE_ADDRESS", other.address)
        block = HcpTerraform(address=ours.address, organization="acme", token=ours.token, requests_per_second=5)
        async with block.open(HcpSettings(address=other.address)) as backend:
            assert "token from the HCP Terraform block" in backend.describe()
        assert ours.requests and not other.requests
        assert ours.token not in repr(block) + block.model_dump_json()


@pytest.mark.parametrize(("token", "address"), [("secret", "https://app.terraform.io"), (None, "https://file.example")])
def test_only_a_block_without_a_token_takes_the_files_address(monkeypatch, token, address):
    monkeypatch.setattr(hcp_terraform, "open_hcp", lambda settings, **_: settings)
    opened = HcpTerraform(token=token, organization="saved").open(HcpSettings(address="https://file.example"))
    assert opened == HcpSettings(organization="saved", address=address)
