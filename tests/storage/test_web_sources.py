"""Sources on a web server: how much is fetched, and what happens when the server misbehaves."""

import shutil
import ssl
import subprocess
import traceback
from pathlib import Path

import awkward
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pytest
import uproot

import kit
import server_kit
import shardmix
import test_contract
from shardmix.errors import InputError
from shardmix.storage import retries

pytestmark = pytest.mark.remote
SECRET = "dummy-signature-that-must-not-leak"


@pytest.fixture
def server(monkeypatch, tmp_path):
    server_kit.without_logins(monkeypatch, tmp_path)
    monkeypatch.setattr(retries, "PAUSES", (0, 0, 0))
    with server_kit.web() as server:
        yield server


def serve(server, path):
    server.put(str(path), Path(path).read_bytes())
    return f"{server.url}/{path}"


def numbers(server, ids=(1, 2), name="a.parquet"):
    kit.write(name, {"id": ids})
    return serve(server, name)


def write_wide(kind, columns):
    path = "wide.root" if kind in ("tree", "ntuple") else f"wide.{kind}"
    if kind == "parquet":
        kit.write(path, columns, row_group_size=50_000, use_dictionary=False)
    elif kind == "npz":
        np.savez(path, **columns)
    elif kind == "h5":
        with h5py.File(path, "w") as file:
            file.update(columns)
    else:
        with uproot.recreate(path, compression=None) as file:
            parts = [{name: np.array_split(values, 8)[part] for name, values in columns.items()} for part in range(8)]
            if kind == "tree":
                file.mktree("t", dict.fromkeys(columns, "float64")).extend(parts[0])
            else:
                file.mkrntuple("t", awkward.Array(parts[0]))
            for part in parts[1:]:
                file["t"].extend(part)
    return path


@pytest.mark.parametrize("kind", ["parquet", "npz", "h5", "tree", "ntuple"])
def test_only_the_needed_columns_and_rows_are_fetched(server, kind):
    columns = {f"x{number}": np.random.default_rng(number).random(400_000) for number in range(8)}
    url = serve(server, write_wide(kind, columns))
    frame = shardmix.load(url, columns=["x2", "x3"], rank=0, world_size=2)
    assert all(np.array_equal(frame[name], columns[name][:200_000]) for name in ("x2", "x3"))
    needed = 2 * 200_000 * 8
    sampled = 8 * 50_000 * 8 if kind == "tree" else 0  # The first basket of each branch tells its type.
    assert needed <= server.sent - sampled < (1.2 if kind == "parquet" else 1.8) * needed
    assert len(server.seen) < 45


def test_a_job_without_room_reads_the_same_rows(server):
    values = np.random.default_rng(0).random(1_200_000)
    kit.write("a.parquet", {"x": values}, row_group_size=1_100_000, use_dictionary=False)
    result = kit.run({"a": serve(server, "a.parquet")}, kit.Cramped(), shuffle="none")
    assert np.array_equal(result.table()["x"], values)
    assert len(server.seen) < 30
    assert server.sent < 1.1 * Path("a.parquet").stat().st_size


@pytest.mark.parametrize("name", ["parquet", "arrow", "npy", "npz", "hdf5", "root", "csv", "jsonl", "image"])
def test_faults_throughout_a_run(server, name, monkeypatch):
    monkeypatch.setattr("shardmix.storage.remote_file._SMALLEST_REQUEST", 1)
    monkeypatch.setattr("shardmix.storage.remote_file._WORTH_A_REQUEST", 0)
    path = Path(f"d/a.{'png' if name == 'image' else name}")
    path.parent.mkdir()
    table = getattr(test_contract, f"write_{name}")(path)
    groups = {"a": serve(server, path)}

    def run():
        server.seen.clear()
        shutil.rmtree("out", ignore_errors=True)
        assert kit.run(groups, shuffle="none", on_bad_file="skip").table().to_pylist() == table.to_pylist()

    run()
    run()  # A process remembers the last Parquet footer, so later runs ask for less.
    for first in range(1, len(server.seen) + 1, 1 + len(server.seen) // 16):
        server.status = (503, 429, None)[first % 3]  # None hangs up.
        server.failing = range(first, first + 2)
        run()
        server.failing = range(first, 10**9)
        with pytest.raises(retries.StorageError, match="once the server answers"):
            run()


def test_a_change_before_any_request_gives_one_version_or_an_error(server):
    url = numbers(server, [3, 4])
    new = server.files["/a.parquet"]
    numbers(server)
    shardmix.load(url)
    outcomes = set()
    for moment in range(1, len(server.seen) + 2):
        numbers(server)
        server.seen.clear()
        server.before = lambda number, moment=moment: number == moment and server.put("a.parquet", new)
        try:
            outcomes.add(tuple(shardmix.load(url)["id"]))
        except retries.SourceChangedError:
            outcomes.add("changed")
    assert outcomes == {(1, 2), (3, 4), "changed"}


def test_a_server_that_ignores_ranges(server):
    server.has_ranges = False
    assert "does not answer requests for a range" in kit.refusal({"a": numbers(server)}, on_bad_file="skip")


def test_a_server_that_stops_following_ranges(server):
    server.before = lambda number: setattr(server, "has_ranges", number < 3)
    assert "does not answer requests for a range" in kit.refusal({"a": numbers(server, range(50_000))})


@pytest.mark.parametrize(
    ("headers", "reason"),
    [
        ({}, "no strong ETag"),
        ({"ETag": 'W/"1"'}, "no strong ETag"),
        ({"ETag": '"1"', "Content-Encoding": "gzip"}, "compresses"),
    ],
)
def test_replies_that_cannot_be_trusted(server, headers, reason):
    server.validators = lambda content: headers
    assert reason in kit.refusal({"a": numbers(server)}, on_bad_file="skip")


def test_files_of_one_size_and_time_stay_apart(server):
    server.validators = lambda content: {"Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
    for number in (1, 2):
        server.put(f"{number}.csv", b"id\n%d\n" % number)
    result = kit.run({"a": f"{server.url}/{{1..3}}.csv"}, shuffle="none")
    assert result.column() == [1, 2]
    assert "do not exist" in result.summary


def test_bad_files_are_named(server):
    pyarrow.feather.write_feather(pa.table({"id": [1]}), "a.arrow")
    server.put("joined.arrow", Path("a.arrow").read_bytes() * 2)
    server.put("empty.parquet", b"")
    server.put("cut.h5", b"\x89HDF\r\n\x1a\n")
    message = kit.refusal({"a": f"{server.url}/{{joined.arrow,empty.parquet,cut.h5}}"})
    assert all(words in message for words in ("joined end to end", "is empty", "cut.h5 cannot be read"))


@pytest.mark.parametrize("kind", ["link", "virtual"])
def test_hdf5_with_values_in_other_files(server, kind):
    with h5py.File("part.h5", "w") as file:
        file["x"] = [1, 2]
    with h5py.File("a.h5", "w") as file:
        file["id"] = [5, 6]
        if kind == "link":
            file["x"] = h5py.ExternalLink("part.h5", "x")
        else:
            (layout := h5py.VirtualLayout((2,), "i8"))[:] = h5py.VirtualSource("part.h5", "x", (2,))
            file.create_virtual_dataset("x", layout)
    url = serve(server, "a.h5")
    assert "only be read from a disk" in kit.refusal({"a": url}, on_bad_file="skip")
    assert kit.run({"a": {"files": url, "read": {"dataset": "id"}}}, shuffle="none").column() == [5, 6]


def test_https(server, monkeypatch):
    request = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=test -addext"
    subprocess.run([*request.split(), "subjectAltName=IP:127.0.0.1"], check=True, capture_output=True)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain("cert", "key")
    with server_kit.web(tls=context) as secure:
        url = numbers(secure)
        with pytest.raises(InputError, match="not trusted"):
            shardmix.load(url)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(Path("cert").absolute()))
        assert shardmix.load(url)["id"].to_list() == [1, 2]


def test_netrc_unless_anonymous(server, monkeypatch):
    Path("netrc").write_text("machine 127.0.0.1 login dummy password dummy")
    monkeypatch.setenv("NETRC", "netrc")
    for anonymous in (True, False):
        server.seen.clear()
        shardmix.load(numbers(server), storage={"anonymous": anonymous})
        assert {"Authorization" in headers for _, headers in server.seen} == {not anonymous}


def leaks(*commands):
    """The files below the working folder, and the outputs of the commands, that hold the secret."""
    found = [path for path in Path().rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]
    return found + [done.args for done in commands if SECRET in done.stdout + done.stderr]


def test_a_signature_reaches_only_the_server(server, monkeypatch):
    url = numbers(server)
    server.signature = f"X-Amz-Signature={SECRET}"
    config = kit.config_file({"a": url})
    assert "SHARDMIX_SIGNED_URLS" in kit.command("shardmix", "run", config, code=2).stderr
    monkeypatch.setenv("SHARDMIX_SIGNED_URLS", f"{server.url}?other=1\n{url}?{server.signature}")
    done = kit.command("shardmix", "run", config, "--verbose", "--printshellcmds")
    assert sorted(kit.published().column()) == [1, 2]
    assert list(Path("out").rglob("*.spec"))
    assert not leaks(done)


def test_a_failure_does_not_show_the_signature(server, monkeypatch):
    url = numbers(server)
    monkeypatch.setenv("SHARDMIX_SIGNED_URLS", f"{url}?sig={SECRET}")
    for server.status in (None, 403, 500):
        server.failing = range(10**9)
        with pytest.raises(shardmix.errors.ShardmixError) as caught:
            shardmix.load(url)
        assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_a_signed_address_on_the_command_line_is_refused_and_not_kept(server):
    url = f"{numbers(server)}?sig={SECRET}"
    setting = f"groups={{a: '{url}'}}"
    commands = [
        kit.command("shardmix", "run", kit.config_file({"a": "a.parquet"}), "--config", setting, code=2),
        kit.command("shardmix", "init", f"a:{url}", code=2),
    ]
    assert all("SHARDMIX_SIGNED_URLS" in done.stderr for done in commands)
    assert not leaks(*commands)
