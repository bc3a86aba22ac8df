"""Which server to talk to and with which token, found the way Terraform and its SDKs find them."""

import ipaddress
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from planwave.errors import BadInput
from planwave.hcl.literals import constant_value
from planwave.hcl.syntax import parse_file

PUBLIC_ADDRESS = "https://app.terraform.io"


@dataclass(frozen=True)
class Endpoint:
    address: httpx.URL  # scheme, host and port alone
    token: str = field(repr=False)
    token_source: str

    @property
    def host(self) -> str:
        return host_of(self.address)


def host_of(url: httpx.URL) -> str:
    """With its port unless that is the default, as credential files spell it."""
    return url.netloc.decode()


def is_loopback(url: httpx.URL) -> bool:
    try:
        return ipaddress.ip_address(url.host).is_loopback
    except ValueError:
        return url.host == "localhost"


def find_endpoint(
    address: str | None, environment: Mapping[str, str], *, token: str | None = None, token_source: str = "the caller"
) -> Endpoint:
    """A token that is handed in goes to the address handed in with it, never to one from the environment."""
    from_environment = environment.get("TFE_ADDRESS") or environment.get("TFE_HOSTNAME")
    url = parse_address(address or (from_environment if token is None else None) or PUBLIC_ADDRESS)
    if token is None:
        token, token_source = next(_tokens_for(url, from_environment, environment), (None, ""))
    if token is None:
        raise BadInput(_no_token(url, from_environment, environment))
    if not re.fullmatch(r"[!-~]+", token.strip()):
        raise BadInput(f"The token from {token_source} is empty or holds characters that no token has. Copy it again.")
    return Endpoint(url, token.strip(), token_source)


def parse_address(text: str) -> httpx.URL:
    text = text.strip()
    try:
        url = httpx.URL(text if "://" in text else f"https://{text}")
    except (httpx.InvalidURL, ValueError):
        url = httpx.URL()
    if "@" in text:
        raise BadInput("The HCP Terraform address holds a user name or password. Give the host alone, and a token.")
    if url.scheme not in ("http", "https") or not re.fullmatch(r"[\w.:-]+", url.host) or (url.port or 0) > 65535:
        raise BadInput(f"{text!r} is not an address for HCP Terraform. Write it like https://tfe.example.com.")
    if url.scheme == "http" and not is_loopback(url):
        raise BadInput(f"Plain HTTP would send the token to {host_of(url)} in clear. Use https://{host_of(url)}.")
    return httpx.URL(scheme=url.scheme, host=url.host, port=url.port)


def _tokens_for(url: httpx.URL, named: str | None, environment: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    host = host_of(url)
    for name, value in environment.items():
        spelled = name.removeprefix("TF_TOKEN_").replace("__", "-").replace("_", ".")
        if value and name.startswith("TF_TOKEN_") and spelled.lower() == host:
            yield value, name
    if environment.get("TFE_TOKEN") and (not named or host_of(parse_address(named)) == host):
        yield environment["TFE_TOKEN"], "TFE_TOKEN"
    home = Path(environment.get("HOME") or Path.home())
    chosen = environment.get("TF_CLI_CONFIG_FILE")
    configurations = [Path(chosen)] if chosen else [home / ".terraformrc", home / ".tofurc"]
    logins = [
        home / ".terraform.d",
        Path(environment.get("XDG_CONFIG_HOME") or home / ".config") / "opentofu",
    ]
    for path in (*configurations, *(folder / "credentials.tfrc.json" for folder in logins)):
        if token := _stored_tokens(path).get(host):
            yield token, str(path)


def _stored_tokens(path: Path) -> dict[str, str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        if text.lstrip().startswith("{"):
            blocks = [json.loads(text).get("credentials", {})]
        elif "credentials" in text:
            credentials = (block for block in parse_file(text).blocks if block.kind == "credentials")
            blocks = [
                {block.labels[0]: {key: constant_value(item.expression) for key, item in block.attributes.items()}}
                for block in credentials
            ]
        else:
            return {}
        return {
            host.lower(): entry["token"]
            for block in blocks
            for host, entry in block.items()
            if isinstance(entry, dict) and "token" in entry
        }
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except Exception:
        # A parser's message would quote the file, tokens and all.
        raise BadInput(f"Cannot read credentials from {path}. Repair it, or set TFE_TOKEN.") from None


def _no_token(url: httpx.URL, named: str | None, environment: Mapping[str, str]) -> str:
    host = host_of(url)
    name = "TF_TOKEN_" + host.replace("-", "__").replace(".", "_")
    variable = name if name.isidentifier() else None  # a shell cannot set one with a port in its name
    login = f"or run `terraform login {host}`."
    if environment.get("TFE_TOKEN") and named:
        return (
            f"No token for {host}: TFE_TOKEN belongs to {host_of(parse_address(named))}, which the environment names. "
            f"Set {variable or f'TFE_ADDRESS to {url} and TFE_TOKEN to its token'}, {login}"
        )
    return f"No token for {host}. Set TFE_TOKEN{f' or {variable}' if variable else ''}, {login}"
