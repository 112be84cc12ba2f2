"""What holds for every remote scheme, each with a server on loopback."""

import io
import itertools
import json
import os
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import requests

import kit
import server_kit
import shardmix
import test_contract
from server_kit import Place
from shardmix.config.formats import FORMATS
from shardmix.storage import files, retries

pytestmark = pytest.mark.remote
LISTING = ["s3", "gs", "hf", "root"]
_folders = (f"folder{number}" for number in itertools.count())


@pytest.fixture(scope="module", autouse=True)
def _no_logins(tmp_path_factory):
    server_kit.needs_own_network()
    with pytest.MonkeyPatch.context() as patch:
        server_kit.without_logins(patch, tmp_path_factory.mktemp("home"))
        yield


@pytest.fixture(scope="module")
def s3_server():
    with server_kit.s3() as found:
        yield found


@pytest.fixture(scope="module")
def gs_server():
    with server_kit.gcs() as found:
        yield found


@pytest.fixture(scope="module")
def root_server():
    with server_kit.xrootd() as found:
        yield found


@pytest.fixture
def s3(s3_server):
    (client, endpoint), folder = s3_server, next(_folders)

    def put(name, content):
        client.put_object(Bucket="bucket", Key=f"{folder}/{name}", Body=content, ACL="public-read")

    return Place(f"s3://bucket/{folder}", {"anonymous": True, "endpoint": endpoint, "region": "us-east-1"}, put)


@pytest.fixture
def gs(gs_server):
    folder = next(_folders)

    def put(name, content):
        options = {"params": {"uploadType": "media", "name": f"{folder}/{name}"}, "data": content}
        headers = {"Content-Type": "application/octet-stream"}
        requests.post(f"{gs_server}/upload/storage/v1/b/bucket/o", headers=headers, **options).raise_for_status()

    return Place(f"gs://bucket/{folder}", {"anonymous": True, "endpoint": gs_server}, put)


@pytest.fixture
def root(root_server):
    (url, top), folder = root_server, next(_folders)

    def put(name, content):
        (path := top / folder / name).parent.mkdir(parents=True, exist_ok=True)
        modified = path.stat().st_mtime + 1 if path.exists() else 10**9  # The server tells only whole seconds.
        path.write_bytes(content)
        os.utime(path, (modified, modified))

    return Place(f"{url}/{folder}", {}, put)


@pytest.fixture
def hub():
    with server_kit.web(server_kit.Hub) as server:
        yield server


@pytest.fixture
def hf(hub):
    storage = {"anonymous": True, "endpoint": hub.url}
    return Place("hf://datasets/org/name/data", storage, lambda name, content: hub.put(f"data/{name}", content))


@pytest.fixture
def http():
    with server_kit.web() as server:
        yield Place(server.url, {}, server.put)


@pytest.fixture(params=[*LISTING, "http"])
def place(request):
    return request.getfixturevalue(request.param)


def parquet(ids, **columns):
    pq.write_table(pa.table({"id": ids} | columns), sink := io.BytesIO(), row_group_size=4)
    return sink.getvalue()


def test_every_scheme_is_tested():
    assert set(files.REMOTE) == {*LISTING, "http", "https"}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format(place, name):
    path = Path(f"cats/sample.{FORMATS[name].extensions[0]}").absolute()
    path.parent.mkdir()
    table = getattr(test_contract, f"write_{name}")(path)
    place.put(f"cats/{path.name}", path.read_bytes())
    group = place.group(f"cats/{path.name}")
    assert kit.checked({"a": group}, shuffle="none").table().to_pylist() == table.to_pylist()
    second_half = shardmix.load(group["files"], storage=place.storage, rank=1, world_size=2)
    assert second_half.to_dicts() == table[len(table) // 2 :].to_pylist()


@pytest.mark.parametrize("place", LISTING, indirect=True)
def test_globs_and_folders(place):
    for day in range(3):
        place.put(f"day={day}/a b.parquet", parquet([day]))
    place.put("_SUCCESS", b"x")
    place.put("texts/a.csv", b"id\n7\n")
    place.put("texts/README.md", b"Some words.")
    wanted = {"**/*.parquet": [0, 1, 2], "day=[01]/*": [0, 1], "day={1..2}/a?b.parquet": [1, 2], "": [0, 1, 2]}
    wanted |= {"day=*": [0, 1, 2], "day={0,2}": [0, 2], "t*": [7]}
    for number, (pattern, ids) in enumerate((wanted | {"texts": [7]}).items()):
        assert kit.run({"a": place.group(pattern)}, shuffle="none", output=f"out{number}").column() == ids
    for pattern in ("nothing/*.parquet", "nothing.parquet"):
        assert "matches no data file" in kit.refusal({"a": place.group(pattern)})


def test_a_wildcard_takes_files_and_folders_side_by_side(s3):
    for name, ids in {"jan.parquet": [1], "feb.parquet/part-0.parquet": [2], "feb.parquet/_tmp/p.parquet": [3]}.items():
        s3.put(name, parquet(ids))
    result = kit.checked({"a": s3.group("*.parquet")})
    assert (sorted(result.column()), result.manifest["warnings"]) == ([1, 2], [])


def test_rows_keep_their_splits_under_an_encoded_address(http):
    settings = {"splits": {"train": {"fraction": 0.5}, "val": {"fraction": 0.5}}, "update": "append"}
    Path("data").mkdir()
    Path("data/a é.parquet").write_bytes(content := parquet(range(40)))
    http.put("a é.parquet", content)
    first = kit.run({"a": "data"}, **settings)
    both = [f"{http.url}/a%20%C3%A9.parquet", f"{http.url}/a é.parquet"]
    assert kit.checked({"a": both[0]}, **settings).path == first.path
    assert len(shardmix.load(both)) == 40


def test_an_image_has_its_decoded_folder_as_its_label(http):
    test_contract.write_image(path := Path("a.png").absolute())
    http.put("big cat/a b.png", path.read_bytes())
    assert shardmix.load(f"{http.url}/big%20cat/a%20b.png")["label"].to_list() == ["big cat"]


def test_one_file_under_two_addresses(root, root_server):
    root.put("d/a.parquet", parquet([1, 2]))
    assert len(shardmix.load([f"{root.url}/d", f"{root.url}//d/./a.parquet"])) == 2
    (root_server[1] / root.url.rpartition("/")[2] / "latest").symlink_to("d")
    assert "1 file(s) under several names" in kit.run({"a": root.group()}).summary


def test_files_of_one_name_keep_their_splits_without_a_checksum(root):
    settings = {"splits": {"train": {"fraction": 0.5}, "val": {"fraction": 0.5}}, "allow_shrink": True}
    for folder, first in (("x", 100), ("y", 200)):
        Path(folder).mkdir()
        pq.write_table(pa.table({"id": range(first, first + 40)}), f"{folder}/p.parquet", compression="none")
        root.put(f"{folder}/p.parquet", Path(f"{folder}/p.parquet").read_bytes())
    val = kit.run({"a": [f"{root.url}/x", f"{root.url}/y"]}, **settings).column(split="val")
    assert sorted(kit.checked({"a": ["y", "x"]}, **settings).column(split="val")) == sorted(val)


def test_names_that_a_scheme_cannot_read(s3, root):
    s3.put("d//b.parquet", parquet([1]))
    assert "has //" in kit.refusal({"a": s3.group("d")})
    root.put("why?.parquet", parquet([1]))
    assert "the ? in its name" in kit.refusal({"a": root.group()})


def test_scattered_faults_do_not_add_up(monkeypatch):
    monkeypatch.setattr(retries, "PAUSES", (0, 0))
    with server_kit.web() as server:
        server.put("a.csv", b"id\n" + b"1234567\n" * 200_000)
        server.failing = range(3, 10**6, 3)
        assert len(shardmix.load(f"{server.url}/a.csv")) == 200_000


def test_real_jobs_follow_the_storage_of_each_group(s3, gs, hf, root, http):
    groups = {}
    for number, place in enumerate([s3, gs, hf, root, http]):
        place.put("a.parquet", parquet(range(10 * number, 10 * number + 10)))
        groups[f"g{number}"] = place.group("a.parquet")
    kit.command("shardmix", "run", kit.config_file(groups, where="id % 2 = 0"))
    assert sorted(kit.published().column()) == list(range(0, 50, 2))
    kit.command("shardmix", "verify", "out", "--deep")


def test_a_change_fails_the_run_and_the_next_follows_it(place):
    place.put("a.parquet", parquet([1, 2]))
    groups = {"a": place.group("a.parquet")}
    with pytest.raises(retries.SourceChangedError):
        kit.run(groups, before=lambda job: place.put("a.parquet", parquet([3, 4])))
    assert kit.checked(groups, shuffle="none").column() == [3, 4]
    assert not kit.run(groups, shuffle="none").jobs


@pytest.mark.parametrize("update", ["rebuild", "append"])
@pytest.mark.parametrize("order", ["disk first", "server first"])
def test_moved_sources_cost_no_shard(place, update, order):
    Path("data").mkdir()
    for number in range(2):
        Path(f"data/f{number}.parquet").write_bytes(content := parquet(range(10 * number, 10 * number + 10)))
        place.put(f"f{number}.parquet", content)
    if update == "rebuild" and place.url.startswith(("http", "root")):  # These servers tell no hash.
        place.storage["checksum"] = True
    homes = ["data", place.group("f{0..1}.parquet")][:: 1 if order == "disk first" else -1]
    first = kit.run({"a": homes[0]}, update=update, shards={"count": 2})
    second = kit.checked({"a": homes[1]}, update=update, shards={"count": 2})
    assert (second.written, second.manifest["version"]) == (0, first.manifest["version"])
    assert not kit.run({"a": homes[1]}, update=update, shards={"count": 2}).jobs


def test_other_bytes_of_the_same_size_are_not_taken_for_moved(place):
    place.put("f.parquet", parquet([1, 2]))
    kit.run({"a": place.group("f.parquet")}, shuffle="none")
    Path("data").mkdir()
    Path("data/f.parquet").write_bytes(parquet([3, 4]))
    assert kit.checked({"a": "data"}, shuffle="none").column() == [3, 4]


@pytest.mark.parametrize("checksum", [False, True])
@pytest.mark.parametrize("in_parts", [(False, True), (True, False)])
def test_the_same_bytes_under_a_new_etag(s3, s3_server, checksum, in_parts):
    from boto3.s3.transfer import TransferConfig

    def upload(seed, is_in_parts):
        content = parquet([1, 2], blob=[random.Random(seed + row).randbytes(4_500_000) for row in range(2)])
        config = TransferConfig(multipart_threshold=1 if is_in_parts else 10**9)
        key = s3.url.removeprefix("s3://bucket/") + "/a.parquet"
        s3_server[0].upload_fileobj(io.BytesIO(content), "bucket", key, {"ACL": "public-read"}, Config=config)
        return s3_server[0].head_object(Bucket="bucket", Key=key)["ETag"]

    s3.storage["checksum"] = checksum
    etag = upload(0, in_parts[0])
    first = kit.run({"a": s3.group()}, update="append", shards={"rows": 2})
    assert bool(first.manifest["sources"][0]["xxh128"]) == checksum
    assert upload(0, in_parts[1]) != etag
    s3.put("b.parquet", parquet([3, 4], blob=[b"", b""]))
    second = kit.run({"a": s3.group()}, update="append", shards={"rows": 2})
    assert (second.written, sorted(second.column())) == (1, [1, 2, 3, 4])
    upload(5, in_parts[0])
    assert "sources that changed" in kit.refusal({"a": s3.group()}, update="append", shards={"rows": 2})


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_anonymous_access_sends_no_login_and_a_denial_is_final(scheme, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    with server_kit.web() as server:
        server.failing, server.status = range(10**9), 403
        group = {"files": f"{scheme}://bucket/*.parquet", "storage": {"anonymous": True, "endpoint": server.url}}
        assert "credentials" in kit.refusal({"a": group}, on_bad_file="skip")
    assert {"authorization" in map(str.lower, headers) for _, headers in server.seen} == {False}


def test_the_token_goes_only_to_the_hub(hub, hf, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_dummy")
    hf.put("a.parquet", parquet([1]))
    kit.run({"a": hf.group()}, output="anonymous")
    assert "hf_dummy" not in json.dumps(hub.seen)
    hf.storage["anonymous"] = False
    hub.seen.clear()
    assert kit.run({"a": hf.group(files="hf://datasets/org/name@v1")}).column() == [1]
    sent = {(path.startswith("/cdn"), "hf_dummy" in json.dumps(headers)) for path, headers in hub.seen}
    assert sent == {(False, True), (True, False)}
    assert not [path for path in Path().rglob("*") if path.is_file() and b"hf_dummy" in path.read_bytes()]


def test_refusals_of_the_hub(hf):
    assert "no such repository" in kit.refusal({"a": hf.group(files="hf://datasets/org/other/*.parquet")})
    assert "names no repository" in kit.refusal({"a": hf.group(files="hf://datasets/org")})


def test_a_file_that_xrootd_may_not_read(root, root_server):
    root.put("a.parquet", parquet([1]))
    (root_server[1] / root.url.rpartition("/")[2] / "a.parquet").chmod(0)
    assert "denies access" in kit.refusal({"a": root.group()}, on_bad_file="skip")


def test_a_token_for_xrootd_is_not_stored(root, monkeypatch):
    root.put("a.parquet", parquet([1]))
    monkeypatch.setenv("SHARDMIX_SIGNED_URLS", f"{root.url}?authz=dummy-token")
    assert kit.run({"a": root.group()}).column() == [1]
    assert not [path for path in Path().rglob("*") if path.is_file() and b"dummy-token" in path.read_bytes()]


@pytest.mark.parametrize("scheme", ["gs", "hf", "root", "http"])
def test_a_server_that_is_down_is_no_bad_file(scheme, monkeypatch):
    monkeypatch.setattr(retries, "PAUSES", ())
    host = {"gs": "bucket", "hf": "datasets/org/name"}.get(scheme)
    storage = {"anonymous": True} | ({"endpoint": "http://127.0.0.1:9"} if host else {})
    with pytest.raises(retries.StorageError, match="once the server answers"):
        kit.run(
            {"a": {"files": f"{scheme}://{host or '127.0.0.1:9'}/a.parquet", "storage": storage}}, on_bad_file="skip"
        )
