"""Whether a store gives the engine and boto3 the same, right answers."""

# The options of S3 that a validation takes.
OPTIONS = (
    "endpoint_url",
    "region",
    "profile",
    "credentials",
    "ca_bundle",
    "addressing",
    "signed_payload",
    "timeout",
    "duration",
    "concurrency",
    "accept",
)
