"""Whether a store gives the engine and boto3 the same, right answers."""

from storbench.workloads.s3 import ACCESS_OPTIONS

# The options of S3 that a validation takes.
OPTIONS = (*ACCESS_OPTIONS, "signed_payload", "timeout", "duration", "concurrency", "accept")
