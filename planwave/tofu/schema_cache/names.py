"""The calls that the cache answers. Each answer is kept in a file of that name."""

SCHEMA = "GetProviderSchema"
IDENTITIES = "GetResourceIdentitySchemas"
SCHEMA_METHODS = {5: "GetSchema", 6: SCHEMA}  # by protocol
