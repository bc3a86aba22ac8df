"""Which settings of each backend, and which environment variables, choose a state. From the engines' sources."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class StateBackend:
    """A name in capitals among `server` or `hints` is a variable that has no setting."""

    settings: Mapping[str, str | None]  # those that name the state, each with its default
    named: str = ""  # the path of a named workspace, where other settings can spell it too
    server: tuple[str, ...] = ()  # where these differ, so do the states
    hints: tuple[str, ...] = ()  # two values may lead to one server
    variables: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # for a setting that is unset, in order
    # What else in the code or the fleet file goes into an identity; None if that goes by the module's folder.
    # Records are found by identity, so this must stay as it is.
    identity: tuple[str, ...] | None = ()
    workspace_prefix: str | None = None  # the default of `workspace_key_prefix`


_UNDER_A_PREFIX = "{bucket}/{prefix}/{workspace}/{key}"
_KUBERNETES = {
    "host": ("KUBE_HOST",),
    "config_path": ("KUBE_CONFIG_PATH",),
    "config_paths": ("KUBE_CONFIG_PATHS",),
    "config_context": ("KUBE_CTX",),
    "config_context_cluster": ("KUBE_CTX_CLUSTER",),
}
_S3_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_S3_ENDPOINT", "AWS_ENDPOINT_URL")
# What the driver takes from the environment where a connection string does not say it.
PG_VARIABLES = {"host": "PGHOST", "port": "PGPORT", "dbname": "PGDATABASE", "user": "PGUSER", "service": "PGSERVICE"}

STATE_BACKENDS = {
    "s3": StateBackend(
        {"bucket": None, "key": None},
        named="{bucket}/{workspace_key_prefix}/{workspace}/{key}",
        workspace_prefix="env:",
        server=("endpoint", "endpoints"),
        variables={"endpoint": _S3_ENDPOINTS},
        identity=("endpoint", "endpoints", *_S3_ENDPOINTS),
    ),
    "gcs": StateBackend(
        {"bucket": None, "prefix": ""},
        server=("storage_custom_endpoint", "universe_domain"),
        variables={
            "storage_custom_endpoint": ("GOOGLE_BACKEND_STORAGE_CUSTOM_ENDPOINT", "GOOGLE_STORAGE_CUSTOM_ENDPOINT"),
            "universe_domain": ("GOOGLE_BACKEND_UNIVERSE_DOMAIN",),
        },
        identity=("storage_custom_endpoint",),
    ),
    "azurerm": StateBackend(
        {"storage_account_name": None, "container_name": None, "key": None},
        named="{storage_account_name}/{container_name}/{key}env:{workspace}",
        server=("environment", "metadata_host"),
        variables={
            "environment": ("ARM_ENVIRONMENT",),
            "metadata_host": ("ARM_METADATA_HOSTNAME", "ARM_METADATA_HOST"),
        },
        identity=("environment", "ARM_ENVIRONMENT"),
    ),
    # The names of these two's buckets are unique in the world, so the region and the endpoint choose nothing.
    "oss": StateBackend({"bucket": None, "prefix": "env:", "key": "terraform.tfstate"}, named=_UNDER_A_PREFIX),
    "cos": StateBackend({"bucket": None, "prefix": "", "key": "terraform.tfstate"}, named=_UNDER_A_PREFIX),
    "oci": StateBackend(
        {"namespace": None, "bucket": None, "key": "terraform.tfstate"},
        named="{namespace}/{bucket}/{workspace_key_prefix}/{workspace}/{key}",
        workspace_prefix="tf-state-env",
        server=("region",),
        variables={name: (f"OCI_{name}", name) for name in ("key", "workspace_key_prefix", "region")},
        identity=None,
    ),
    "consul": StateBackend(
        {"path": None},
        named="{path}-env:{workspace}",
        server=("datacenter", "CONSUL_NAMESPACE", "CONSUL_PARTITION"),
        hints=("address",),  # any agent of a datacenter has its keys
        variables={"address": ("CONSUL_HTTP_ADDR",)},
        identity=("address", "datacenter", "CONSUL_HTTP_ADDR", "CONSUL_NAMESPACE"),
    ),
    "http": StateBackend({"address": None}, variables={"address": ("TF_HTTP_ADDRESS",)}),
    "pg": StateBackend(
        {"conn_str": None, "schema_name": "terraform_remote_state", "table_name": "states"},
        variables={"conn_str": ("PG_CONN_STR",), "schema_name": ("PG_SCHEMA_NAME",), "table_name": ("PG_TABLE_NAME",)},
        identity=("PG_SCHEMA_NAME", "PG_TABLE_NAME", "PGHOST", "PGPORT", "PGDATABASE", "PGUSER"),
    ),
    "kubernetes": StateBackend(
        {"secret_suffix": None, "namespace": "default"},
        server=("host",),
        hints=("config_path", "config_paths", "config_context", "config_context_cluster"),
        variables={"namespace": ("KUBE_NAMESPACE",), **_KUBERNETES},
        identity=(*_KUBERNETES, *(name for (name,) in _KUBERNETES.values()), "KUBE_NAMESPACE"),
    ),
}
CLOUD_VARIABLES = {"organization": "TF_CLOUD_ORGANIZATION", "hostname": "TF_CLOUD_HOSTNAME"}

HINTS = frozenset(name for backend in STATE_BACKENDS.values() for name in backend.hints) | {"user"}
ADDRESS_VARIABLES = frozenset(
    [name for backend in STATE_BACKENDS.values() for names in backend.variables.values() for name in names]
    + [name for backend in STATE_BACKENDS.values() for name in backend.server if name.isupper()]
    + [*PG_VARIABLES.values(), *CLOUD_VARIABLES.values()]
)
