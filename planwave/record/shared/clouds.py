"""A client for each kind of bucket, with the credentials and the endpoint that the engine's backend would use."""

import json
import os
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from obstore.store import AzureStore, GCSStore, S3Store

from planwave.fleet_file.record_address import RecordAddress

Client = S3Store | GCSStore | AzureStore
_GOOGLE_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
TIMEOUTS = {"connect_timeout": "3s", "read_timeout": "8s"}


def connect(address: RecordAddress) -> tuple[Client, str]:
    """The client, and the service's URL. Raises whatever the vendor's library does."""
    extra, make = _CLOUDS[address.scheme]
    try:
        return make(address, dict(address.options))
    except ImportError:
        raise ValueError(f"its credentials need a library that is missing. Install planwave[{extra}]") from None


def _s3(address: RecordAddress, options: dict[str, str]) -> tuple[Client, str]:
    import botocore.session  # type: ignore[import-untyped]

    session = botocore.session.Session(profile=options.get("profile"))
    if (credentials := session.get_credentials()) is None:
        raise ValueError("no AWS credentials were found. Set AWS_PROFILE, or log in as you do for the engine")

    def current() -> Any:
        keys = credentials.get_frozen_credentials()
        # botocore renews ten minutes ahead, and obstore asks again five minutes ahead.
        until = datetime.now(UTC) + timedelta(minutes=8)
        secret = {"secret_access_key": keys.secret_key, "token": keys.token}
        return {"access_key_id": keys.access_key, **secret, "expires_at": until}

    current()  # an expired login is then told in botocore's words
    profile = session.get_scoped_config()
    services = session.full_config.get("services", {}).get(profile.get("services"), {})
    region = options.get("region") or _env("AWS_REGION") or session.get_config_variable("region") or "us-east-1"
    endpoint = (
        options.get("endpoint")
        or _env("AWS_ENDPOINT_URL_S3", "AWS_S3_ENDPOINT", "AWS_ENDPOINT_URL")
        or services.get("s3", {}).get("endpoint_url")
        or profile.get("endpoint_url")
        or f"https://s3.{region}.amazonaws.com{'.cn' if region.startswith('cn-') else ''}"
    ).rstrip("/")
    settings = _settings(address, endpoint, _env("AWS_CA_BUNDLE") or profile.get("ca_bundle"))
    settings["disable_bulk_delete"] = True  # which not every S3 has
    return S3Store(address.bucket, region=region, endpoint=endpoint, credential_provider=current, **settings), endpoint


def _google(address: RecordAddress, options: dict[str, str]) -> tuple[Client, str]:
    import google.auth
    from google.auth import impersonated_credentials
    from google.auth.transport.requests import Request
    from google.oauth2.credentials import Credentials

    auth: Any = google.auth  # its functions have no types
    if token := _env("GOOGLE_OAUTH_ACCESS_TOKEN"):
        credentials: Any = Credentials(token)  # type: ignore[no-untyped-call]
    elif given := _env("GOOGLE_BACKEND_CREDENTIALS", "GOOGLE_CREDENTIALS"):
        text = given if given.lstrip().startswith("{") else Path(given).expanduser().read_text()
        credentials, _ = auth.load_credentials_from_dict(json.loads(text), scopes=_GOOGLE_SCOPES)
    else:
        credentials, _ = auth.default(scopes=_GOOGLE_SCOPES)
    if account := _env("GOOGLE_BACKEND_IMPERSONATE_SERVICE_ACCOUNT", "GOOGLE_IMPERSONATE_SERVICE_ACCOUNT"):
        credentials = impersonated_credentials.Credentials(credentials, account, _GOOGLE_SCOPES)  # type: ignore[no-untyped-call]

    def current() -> Any:
        if not credentials.valid:
            credentials.refresh(Request())
        return {"token": credentials.token, "expires_at": credentials.expiry and credentials.expiry.replace(tzinfo=UTC)}

    current()
    custom = options.get("endpoint") or _env("GOOGLE_BACKEND_STORAGE_CUSTOM_ENDPOINT", "GOOGLE_STORAGE_CUSTOM_ENDPOINT")
    endpoint = (custom or "https://storage.googleapis.com").partition("/storage/v1")[0].rstrip("/")
    settings = _settings(address, endpoint)
    return GCSStore(address.bucket, base_url=endpoint, credential_provider=current, **settings), endpoint


def _azure(address: RecordAddress, options: dict[str, str]) -> tuple[Client, str]:
    if not (account := options.get("account") or _env("AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT")):
        raise ValueError(f"it names no storage account. Write {address}?account=NAME")
    endpoint = options.get("endpoint") or _env("AZURE_STORAGE_ENDPOINT") or f"https://{account}.blob.core.windows.net"
    settings = _settings(address, endpoint)
    if key := _env("ARM_ACCESS_KEY", "AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY"):
        settings["credential_provider"] = lambda: {"access_key": key, "expires_at": None}
    elif token := _env("ARM_SAS_TOKEN", "AZURE_STORAGE_SAS_TOKEN"):
        settings["credential_provider"] = lambda: {"sas_token": token.removeprefix("?"), "expires_at": None}
    else:
        from obstore.auth.azure import AzureCredentialProvider

        settings["credential_provider"] = AzureCredentialProvider(_azure_identity())
        settings["credential_provider"]()
    return AzureStore(address.bucket, account_name=account, endpoint=endpoint.rstrip("/"), **settings), endpoint


def _azure_identity() -> Any:
    """The engine's ARM_ variables come first, as Azure's own chain does not know them."""
    from azure import identity

    if (tenant := _env("ARM_TENANT_ID")) and (client := _env("ARM_CLIENT_ID")):
        if secret := _env("ARM_CLIENT_SECRET"):
            return identity.ClientSecretCredential(tenant, client, secret)
        if path := _env("ARM_CLIENT_CERTIFICATE_PATH"):
            password = _env("ARM_CLIENT_CERTIFICATE_PASSWORD") or None
            return identity.CertificateCredential(tenant, client, path, password=password)
        if _env("ARM_OIDC_TOKEN", "ARM_OIDC_TOKEN_FILE_PATH") or _env("ARM_USE_OIDC").lower() in ("true", "1"):
            return identity.ClientAssertionCredential(tenant, client, _oidc_token)
    return identity.DefaultAzureCredential(managed_identity_client_id=_env("ARM_CLIENT_ID", "AZURE_CLIENT_ID") or None)


def _oidc_token() -> str:
    import httpx

    if token := _env("ARM_OIDC_TOKEN"):
        return token
    if path := _env("ARM_OIDC_TOKEN_FILE_PATH", "AZURE_FEDERATED_TOKEN_FILE"):
        return Path(path).read_text().strip()
    url = httpx.URL(_env("ARM_OIDC_REQUEST_URL", "ACTIONS_ID_TOKEN_REQUEST_URL"))
    headers = {"Authorization": f"Bearer {_env('ARM_OIDC_REQUEST_TOKEN', 'ACTIONS_ID_TOKEN_REQUEST_TOKEN')}"}
    answer = httpx.get(url.copy_add_param("audience", "api://AzureADTokenExchange"), headers=headers)
    return str(answer.raise_for_status().json()["value"])


def _settings(address: RecordAddress, endpoint: str, authorities: str | None = None) -> dict[str, Any]:
    """A call gives up within about ten seconds."""
    client: dict[str, Any] = {"allow_http": endpoint.startswith("http:"), **TIMEOUTS}
    if authorities:
        client["root_certificate"] = Path(authorities).expanduser().read_bytes()
    backoff = {"init_backoff": timedelta(seconds=0.1), "max_backoff": timedelta(seconds=1), "base": 2}
    retries = {"max_retries": 4, "retry_timeout": timedelta(seconds=6), "backoff": backoff}
    return {"prefix": address.prefix or None, "client_options": client, "retry_config": retries}


def _env(*names: str) -> str:
    return next(filter(None, map(os.environ.get, names)), "")


_CLOUDS: dict[str, tuple[str, Callable[[RecordAddress, dict[str, str]], tuple[Client, str]]]] = {
    "s3": ("aws", _s3),
    "gs": ("gcp", _google),
    "az": ("azure", _azure),
}
