"""A saved connection to HCP Terraform or Terraform Enterprise."""

from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Self

from prefect.blocks.core import Block
from prefect.client.schemas.objects import BlockDocument
from pydantic import ConfigDict, Field, PrivateAttr, SecretStr

from blocks.forms import fleet_file_snippet, with_inputs_shown
from planwave.errors import BadInput
from planwave.hcp.api.endpoint import PUBLIC_ADDRESS
from planwave.hcp.backend import HcpBackend, open_hcp
from planwave.specs.backend_settings import HcpSettings


class HcpTerraform(Block):
    """The address, organization and token with which planwave reaches HCP Terraform or Terraform Enterprise."""

    model_config = ConfigDict(json_schema_extra=with_inputs_shown)

    _block_type_name = "HCP Terraform"
    _block_type_slug = "hcp-terraform"
    _code_example = fleet_file_snippet("hcp")

    address: str | None = Field(None, description="Such as https://tfe.example.com. By default, HCP Terraform.")
    organization: str | None = Field(None, description="Used unless the fleet or a flag names one.")
    token: SecretStr | None = Field(None, description="A user or team token. Without one, the environment's is used.")
    ca_file: str | None = Field(None, description="A PEM file with a private CA, on the machine that runs the flow.")
    proxy: SecretStr | None = Field(None, description="Such as http://proxy.example.com:3128. By default, HTTPS_PROXY.")
    requests_per_second: float | None = Field(
        None, gt=0, description="Lower it if others share the token. By default, 90% of the server's limit."
    )

    _dropped: set[str] = PrivateAttr(default_factory=set)

    @classmethod
    def _from_block_document(cls, block_document: BlockDocument) -> Self:
        """Prefect's form stores null for a field that is not set, and nothing for one whose text it has dropped."""
        block = super()._from_block_document(block_document)
        if None in block_document.data.values():
            block._dropped = {"token", "proxy"} - block_document.data.keys()
        return block

    def open(self, settings: HcpSettings | None = None) -> AbstractAsyncContextManager[HcpBackend]:
        """The block's token goes to the block's address alone, whatever a fleet file or the environment says."""
        settings = settings or HcpSettings()
        address = self.address or (settings.address if self.token is None else PUBLIC_ADDRESS)
        name = self._block_document_name
        if lost := sorted(self._dropped - self.model_fields_set):
            raise BadInput(
                f"The HCP Terraform block {name!r} was saved without its {' and '.join(lost)}, as Prefect does when "
                'that is blank or not JSON. Edit the block, and enter a value or choose "Not set".'
            )
        return open_hcp(
            HcpSettings(organization=settings.organization or self.organization, address=address),
            token=None if self.token is None else self.token.get_secret_value(),
            token_source=f"the block {name!r}" if name else "the HCP Terraform block",
            ca_file=Path(self.ca_file) if self.ca_file else None,
            proxy=self.proxy.get_secret_value() if self.proxy else None,
            requests_per_second=self.requests_per_second,
        )
