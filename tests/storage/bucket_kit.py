"""A prefix on moto that records its requests and can misbehave, and a reader of uploads that uses only boto3."""

import hashlib
import io
import json
import logging
import secrets
import threading
from contextlib import contextmanager
from functools import cache
from pathlib import PurePath

import boto3
import pyarrow.parquet as pq
import pytest
from botocore.loaders import create_loader
from moto.server import create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

import server_kit
from shardmix.storage import access, gcs, retries

SECRET = "dummy-secret-that-must-not-leak"
_ORACLE = "oracle"  # the key of the tests' own client, whose requests are neither recorded nor disturbed
_cached_loader = cache(create_loader)  # Each client would parse the description of S3 again.


@cache
def _moto():
    return create_backend_app("s3")


class Prefix:
    """`before(request)` sees each request of the product. It may change its body, or give a status to answer with."""

    def __init__(self):
        self._moto = _moto()
        self.name = f"b{secrets.token_hex(6)}"
        self.url = f"s3://{self.name}/mixed/jets"
        self.client, self.endpoint, self.seen = None, None, []
        self.before = lambda request: None
        self.hides_md5 = False

    def __call__(self, environ, start_response):
        if _ORACLE in environ.get("HTTP_AUTHORIZATION", ""):
            return self._moto(environ, start_response)
        request = Request(environ)
        request.key, request.body = request.path.partition("/mixed/jets/")[2], request.get_data()
        self.seen.append((request.method, request.key, set(request.args)))
        if status := self.before(request):
            return Response(status=status)(environ, start_response)
        environ["wsgi.input"] = io.BytesIO(request.body)

        def start(status, headers, *rest):
            hidden = self.hides_md5 and request.method == "HEAD"
            return start_response(status, [(k, '"kms"' if hidden and k == "ETag" else v) for k, v in headers], *rest)

        return self._moto(environ, start)

    def writes(self):
        """The requests that have changed something since the last call, as methods and keys."""
        seen, self.seen = self.seen, []
        return [(method, key) for method, key, _ in seen if method not in ("GET", "HEAD")]

    def sent(self):
        return sorted(key for method, key in self.writes() if method == "PUT" and key.startswith("objects/"))

    def at(self, key):
        return {"Bucket": self.name, "Key": f"mixed/jets/{key}"}

    def listing(self):
        found = self.client.list_objects_v2(Bucket=self.name).get("Contents", [])
        return {each["Key"].removeprefix("mixed/jets/") for each in found}

    def unfinished(self):
        found = self.client.list_multipart_uploads(Bucket=self.name).get("Uploads", [])
        return [each["Key"].removeprefix("mixed/jets/") for each in found]

    def get(self, key):
        return self.client.get_object(**self.at(key))["Body"].read()

    def put(self, key, content):
        self.client.put_object(**self.at(key), Body=content)

    def delete(self, key):
        self.client.delete_object(**self.at(key))

    def pointer(self):
        return json.loads(self.get("current.json"))

    def manifest(self, version=None):
        return json.loads(self.get(f"versions/{version or self.pointer()['version']}/manifest.json"))

    def ids(self, version=None, split="train"):
        """The rows of a version, found as the manual says."""
        shards = self.manifest(version)["splits"][split]["shards"]
        tables = [pq.read_table(io.BytesIO(self.get(object_of(shard)))) for shard in shards]
        return [number for table in tables for number in table["id"].to_pylist()]

    def needed(self):
        """The keys of all versions that the pointer lists, each of which must be whole."""
        keys = {"current.json", "shardmix-owner.json"}
        for manifest in map(self.manifest, self.pointer()["versions"]):
            keys |= {f"versions/{manifest['version']}/{name}" for name in manifest["files"]}
            for file in stored_files(manifest):
                assert hashlib.sha256(self.get(object_of(file))).hexdigest() == file["sha256"]
                keys.add(object_of(file))
        assert keys <= self.listing()
        return keys

    def holds_only(self, *results):
        """Whether these versions are there, with the last one current, and nothing else."""
        names, pointer = [result.path.name for result in results], self.pointer()
        assert (pointer["version"], sorted(pointer["versions"])) == (names[-1], sorted(names))
        assert (self.listing(), self.unfinished()) == (self.needed(), [])
        return True


def stored_files(manifest):
    export = manifest.get("hdf5", {"files": [], "dicts": []})
    return (
        [shard for split in manifest["splits"].values() for shard in split["shards"]]
        + export["files"]
        + export["dicts"]
    )


def object_of(file):
    return f"objects/{file['sha256']}{PurePath(file['path']).suffix}"


def objects_of(result):
    return sorted(set(map(object_of, stored_files(result.manifest))))


@contextmanager
def prefix(home):
    """An empty prefix, with the environment set to reach it and nothing else."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    place = Prefix()
    server = make_server("127.0.0.1", 0, place, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    place.endpoint = f"http://127.0.0.1:{server.port}"
    with pytest.MonkeyPatch.context() as patch:
        server_kit.without_logins(patch, home)
        settings = {"ENDPOINT_URL": place.endpoint, "ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": SECRET}
        for name, value in (settings | {"REGION": "us-east-1"}).items():
            patch.setenv(f"AWS_{name}", value)
        patch.setattr("botocore.session.create_loader", _cached_loader)
        patch.setattr(retries, "PAUSES", (0, 0, 0))
        patch.setattr(access, "_by_origin", {})
        keys = {"aws_access_key_id": _ORACLE, "aws_secret_access_key": "dummy", "region_name": "us-east-1"}
        place.client = boto3.client("s3", endpoint_url=place.endpoint, **keys)
        place.client.create_bucket(Bucket=place.name)
        yield place
    server.shutdown()


@contextmanager
def google(home):
    """The address of an empty prefix on Google's stand-in, which the library then uses without a login."""
    server_kit.needs_own_network()
    with server_kit.gcs() as endpoint, pytest.MonkeyPatch.context() as patch:
        server_kit.without_logins(patch, home)
        patch.setenv("STORAGE_EMULATOR_HOST", endpoint)
        patch.setattr(access, "_by_origin", {})
        patch.setattr(gcs, "_client", cache(gcs._client.__wrapped__))  # A client remembers the variable.
        yield f"gs://bucket/{secrets.token_hex(6)}"
