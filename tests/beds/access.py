"""How a test reaches an S3 server, and what it finds there afterwards."""

from botocore.exceptions import ClientError


def unchecked_env(endpoint_url):
    """The environment for a server that takes any signature."""
    return {
        "AWS_ENDPOINT_URL": endpoint_url,
        "AWS_ACCESS_KEY_ID": "anyone",
        "AWS_SECRET_ACCESS_KEY": "unchecked",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def mc_host(server, endpoint_url=None, secret=None):
    """The value of an MC_HOST_ variable for this server."""
    login = f"://{server.access_key}:{secret or server.secret_key}@"
    return (endpoint_url or server.endpoint_url).replace("://", login)


def remains(minio, bucket):
    """The key of each version, delete marker and unfinished upload."""
    client = minio.client()
    page = client.list_object_versions(Bucket=bucket)
    uploads = client.list_multipart_uploads(Bucket=bucket).get("Uploads", [])
    uploads = [upload for upload in uploads if _is_in(client, bucket, upload)]
    entries = [*page.get("Versions", []), *page.get("DeleteMarkers", []), *uploads]
    return sorted(entry["Key"] for entry in entries)


def _is_in(client, bucket, upload):
    """MinIO lists the uploads of all its buckets."""
    try:
        client.list_parts(Bucket=bucket, Key=upload["Key"], UploadId=upload["UploadId"])
    except ClientError as error:
        if error.response["Error"]["Code"] != "NoSuchUpload":
            raise
        return False
    return True
