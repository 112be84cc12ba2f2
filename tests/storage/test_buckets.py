"""Writing objects to a bucket, and checking them."""

import base64
import hashlib
import io
import random

import pytest

import bucket_kit
from shardmix.storage import buckets, retries
from shardmix.storage.bucket import Content

pytestmark = pytest.mark.remote
LARGE = random.Random(0).randbytes(17 << 20)  # two parts


def send(url, key, data):
    place = buckets.at(url)
    place.send(key, Content.read(lambda: io.BytesIO(data), place.part_size(len(data))))


@pytest.fixture(params=list(buckets.WRITABLE))
def url(request, tmp_path):
    if request.param == "s3":
        yield request.getfixturevalue("bucket").url
    else:
        with bucket_kit.google(tmp_path) as address:
            yield address


def test_what_every_scheme_does(url):
    place, contents = buckets.at(url), {"a/empty": b"", "a/small": b"abc", "a/large": LARGE}
    for key, data in contents.items():
        send(url, key, data)
        assert place.read(key) == data
    for data in (b"1", b"2"):
        place.write("pointer", data)
    assert (place.read("pointer"), place.read("absent")) == (b"2", None)
    assert place.sizes("a/") == {key: len(data) for key, data in contents.items()}
    assert [place.delete_own("a/large"), place.delete_own("a/large"), place.read("a/large")] == [True, False, None]
    with pytest.raises(retries.AccessError, match="Check that the bucket exists"):
        buckets.at(url.replace("://", "://no")).sizes("a/")


def test_each_request_states_its_md5_and_a_fault_costs_one_part(bucket):
    bodies = []

    def fail_once(request):
        if request.method == "PUT":
            bodies.append(len(request.body))
            stated.append(base64.b64decode(request.headers["Content-MD5"]) == hashlib.md5(request.body).digest())
            return 503 if len(bodies) == 2 else None
        return None

    bucket.before, stated = fail_once, []
    send(bucket.url, "large", LARGE)
    send(bucket.url, "small", b"abc")
    assert (bodies, all(stated), bucket.get("large")) == ([16 << 20, 1 << 20, 1 << 20, 3], True, LARGE)
    assert "GET" not in {method for method, _, _ in bucket.seen}


def test_a_failed_part_leaves_nothing(bucket):
    bucket.before = lambda request: 403 if request.args.get("partNumber") == "2" else None
    with pytest.raises(retries.AccessError, match=r"Cannot write .*large.*403"):
        send(bucket.url, "large", LARGE)
    assert (bucket.listing(), bucket.unfinished()) == (set(), [])


@pytest.mark.parametrize("hides_md5", [False, True])
def test_an_object_that_is_stored_wrongly_does_not_stay(bucket, hides_md5):
    bucket.before, bucket.hides_md5 = lambda request: setattr(request, "body", request.body[::-1]), hides_md5
    with pytest.raises(retries.StorageError, match="other bytes"):
        send(bucket.url, "key", b"abc")
    assert not bucket.listing()
    bucket.before, bucket.seen = lambda request: None, []
    for _ in range(2):
        send(bucket.url, "key", b"abc")
    assert (("GET", "key", set()) in bucket.seen, bucket.writes()) == (hides_md5, [("PUT", "key")])


@pytest.mark.parametrize("status", [None, 501])
def test_the_first_writer_wins_also_where_a_server_knows_no_conditions(bucket, status):
    bucket.before = lambda request: status if "If-None-Match" in request.headers else None
    for data in (b"first", b"second"):
        buckets.at(bucket.url).write("key", data, replace=False)
    assert bucket.get("key") == b"first"


def test_an_object_of_another_writer_is_not_deleted(bucket):
    bucket.put("key", b"theirs")
    assert (buckets.at(bucket.url).delete_own("key"), bucket.listing()) == (False, {"key"})
