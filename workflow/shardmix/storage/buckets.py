"""The schemes that can be written to. To add one, implement `Bucket` in a module of its own, and add a line here."""

from collections.abc import Callable

from shardmix.storage.bucket import Bucket
from shardmix.storage.gcs_bucket import GcsBucket
from shardmix.storage.s3_bucket import S3Bucket

WRITABLE: dict[str, Callable[[str], Bucket]] = {"s3": S3Bucket, "gs": GcsBucket}


def at(url: str) -> Bucket:
    return WRITABLE[url.partition("://")[0]](url)
