"""Writing to `s3://`, through boto3.

pyarrow's client is not used. It cannot abort an upload or give a part's checksum, and it completes a stream that is
dropped halfway.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from shardmix.errors import ShardmixError, require
from shardmix.storage import s3
from shardmix.storage.bucket import BLOCK, MARK, Bucket, Content, StoredObject, content_type
from shardmix.storage.remote import absent
from shardmix.storage.retries import AccessError, RemoteError

_MOST_PARTS = 10_000
_ADVICE = "Check that the bucket exists, and the AWS credentials, their permissions, the region and the endpoint."
# These come with a status of 4xx, and may pass all the same.
_PASSING = {"RequestTimeout", "BadDigest", "IncompleteBody", "NoSuchUpload", "ConditionalRequestConflict", "SlowDown"}


class _ReplyError(RemoteError):
    """Only the code of a reply is passed on, since its text may show a key's id."""

    def __init__(self, status: int, code: str) -> None:
        is_lasting = 300 <= status < 500 and status not in (408, 429) and code not in _PASSING
        name = f" ({code})" if re.fullmatch("[A-Za-z]+", code) else ""
        super().__init__(f"the server answers with status {status}{name}", _ADVICE if is_lasting else "")
        self.status = status


class S3Bucket(Bucket):
    def __init__(self, url: str) -> None:
        super().__init__(url)
        boto3, self._errors = require("boto3", "upload"), require("botocore.exceptions", "upload")
        settings = require("botocore.config", "upload").Config(
            connect_timeout=10,
            read_timeout=60,
            retries={"total_max_attempts": 1},  # `retries` repeats a request.
            request_checksum_calculation="when_required",  # Not every server knows the newer checksums.
            response_checksum_validation="when_required",
        )
        given = s3.with_environment(self._access)
        try:
            session = boto3.Session(region_name=given.region)
            self._client = session.client("s3", endpoint_url=given.endpoint, config=settings)
        except (self._errors.BotoCoreError, ValueError) as error:
            raise AccessError(f"Cannot use the AWS settings for {url}: {type(error).__name__}. {_ADVICE}") from None

    def part_size(self, size: int) -> int:
        return BLOCK * max(2, -(-size // (_MOST_PARTS * BLOCK)))

    def _guarded(self, action: Callable[[], Any]) -> Any:
        """Turn the library's errors into ours."""
        errors = self._errors
        try:
            return action()
        except errors.ClientError as error:
            code = str(error.response.get("Error", {}).get("Code"))
            if code in ("404", "NoSuchKey"):
                raise absent(self.url) from None
            raise _ReplyError(error.response["ResponseMetadata"].get("HTTPStatusCode", 500), code) from None
        except (errors.ConnectionError, errors.HTTPClientError, errors.IncompleteReadError) as error:
            raise RemoteError(f"the request failed with {type(error).__name__}") from None
        except errors.BotoCoreError as error:
            raise RemoteError(f"the request failed with {type(error).__name__}", _ADVICE) from None

    def _request(self, operation: str, key: str, **arguments: object) -> Any:
        method = getattr(self._client, operation)
        return self._guarded(lambda: method(Bucket=self._name, Key=self._prefix + key, **arguments))

    def _entries(self, operation: str, folder: str, field: str) -> list[Any]:
        pages = self._client.get_paginator(operation).paginate(Bucket=self._name, Prefix=self._prefix + folder)
        entries: list[Any] = self._guarded(lambda: [entry for page in pages for entry in page.get(field, [])])
        return entries

    def _list(self, folder: str) -> dict[str, int]:
        entries = self._entries("list_objects_v2", folder, "Contents")
        return {entry["Key"].removeprefix(self._prefix): entry["Size"] for entry in entries}

    def _look_up(self, key: str) -> StoredObject | None:
        try:
            found = self._request("head_object", key)
        except FileNotFoundError:
            return None
        metadata = {name.lower(): value for name, value in found["Metadata"].items()}
        return StoredObject(found["ContentLength"], found.get("ETag", "").strip('"'), MARK.items() <= metadata.items())

    def _download(self, key: str, take: Callable[[bytes], object]) -> None:
        body = self._request("get_object", key)["Body"]
        while block := self._guarded(lambda: body.read(BLOCK)):
            take(block)

    def _put(self, key: str, content: Content, replace: bool) -> None:
        if len(content.md5s) > 1:
            self._put_in_parts(key, content)
            return
        with content.open() as file:
            about = {"Body": file.read(), "ContentMD5": content.md5_header(0), "Metadata": MARK}
        about["ContentType"] = content_type(key)
        try:
            self._request("put_object", key, **about, **({} if replace else {"IfNoneMatch": "*"}))
        except _ReplyError as error:
            if replace or error.status not in (412, 501):
                raise
            if error.status == 501 and self._look_up(key) is None:  # This server knows no conditions.
                self._request("put_object", key, **about)

    def _put_in_parts(self, key: str, content: Content) -> None:
        """The object appears only with the last request. A passing fault costs one part."""
        started = self._request("create_multipart_upload", key, Metadata=MARK, ContentType=content_type(key))
        request, parts = partial(self._request, key=key, UploadId=started["UploadId"]), []
        try:
            with content.open() as file:
                for index in range(len(content.md5s)):
                    about = {"Body": file.read(content.part_size), "ContentMD5": content.md5_header(index)}
                    stored = self._retrying(
                        key, partial(request, "upload_part", PartNumber=index + 1, **about), "write"
                    )
                    parts.append({"PartNumber": index + 1, "ETag": stored["ETag"]})
            request("complete_multipart_upload", MultipartUpload={"Parts": parts})
        except (OSError, ShardmixError):
            with suppress(OSError):
                request("abort_multipart_upload")
            raise

    def _delete(self, key: str) -> None:
        self._request("delete_object", key)

    def abort_unfinished(self, is_ours: Callable[[str], object]) -> None:
        with suppress(OSError):  # This needs permissions of its own, and the next run tries again.
            for entry in self._entries("list_multipart_uploads", "", "Uploads"):
                if is_ours(key := entry["Key"].removeprefix(self._prefix)):
                    self._request("abort_multipart_upload", key, UploadId=entry["UploadId"])
