"""The corners of npy and npz files, through whole runs and `load`."""

import datetime
import hashlib
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import kit
import shardmix
from array_kit import mixed, read_rows, source_at, warnings_of
from shardmix.errors import InputError


@pytest.fixture(autouse=True)
def _folder():
    Path("d").mkdir()


@pytest.mark.parametrize("path", ["d/a.npy", "d/a.h5"])
def test_checksums_keep_their_nuls(path):
    sums = np.array([hashlib.md5(bytes([number])).digest() for number in range(256)], "S16")
    assert any(b"\0" in value for value in sums.tolist())
    if path.endswith("npy"):
        np.save(path, sums)
    else:
        with h5py.File(path, "w") as file:
            file["data"] = sums
    assert mixed().column("data") == shardmix.load(path)["data"].to_list() == sums.tolist()
    assert shardmix.load(path, as_numpy=True).tolist() == sums.tolist()


@pytest.mark.parametrize(
    ("dtype", "revision"), [("S4", 1), ([("a", "U2", 2)], 1), ("M8[10ms]", 1), ("M8[ms]", 0), ([("a", "f4")], 0)]
)
def test_only_corrected_dtypes_are_marked(dtype, revision):
    np.save("d/a.npy", np.zeros(2, dtype))
    assert source_at("d").footer.revision == revision


def test_odd_dtypes_reach_the_shards():
    dtype = [("η", "f4"), ("raw", "V2"), ("month", "M8[M]"), ("tick", "m8[10ms]"), ("none", "i4", 0), ("s", "U3")]
    with pytest.warns(UserWarning, match="format 3.0"):
        np.save("d/a.npy", np.array([(0.5, b"\0x", "2024-03", 3, [], "a\0b")], dtype))
    month, tick = datetime.date(2024, 3, 1), datetime.timedelta(milliseconds=30)
    expected = [{"η": 0.5, "raw": b"\0x", "month": month, "tick": tick, "none": [], "s": "a\0b"}]
    assert mixed().table().to_pylist() == shardmix.load("d").to_dicts() == expected
    assert shardmix.load("d", as_numpy=True).dtype == dtype


def test_a_thousand_fields():
    np.save("d/a.npy", np.ones(2, [(f"feature_{number}", "i1") for number in range(1000)]))
    assert read_rows(source_at("d")).shape == (2, 1000)


def test_values_that_parquet_lacks_are_named_together():
    np.savez("d/a.npz", x=np.arange(2), months=np.zeros(2, "m8[M]"), fine=np.zeros(2, "M8[ps]"))
    message = kit.refusal({"a": "d"})
    assert all(words in message for words in ("a.npz", "'months'", "'fine'", "read.dataset"))
    assert mixed(dataset="x").column("x") == [0, 1]


@pytest.mark.parametrize("dtype", ["M8[D]", "M8[h]"])
def test_a_time_never_wraps(dtype):
    np.save("d/a.npy", np.array([2**60]).view(dtype))
    message = kit.refusal({"a": "d"})
    assert "a.npy" in message
    assert "beyond the times" in message


def test_what_an_npz_holds_besides_rows_is_named():
    np.savez("d/a.npz", x=np.arange(3), version=2)
    with zipfile.ZipFile("d/a.npz", "a") as archive:
        archive.writestr("notes.json", "{}")
    result = mixed()
    assert result.table().to_pydict() == {"x": [0, 1, 2]}
    assert "a.npz has members without rows, which are left out: 'version', 'notes.json'" in warnings_of(result)
    assert not source_at("d", dataset="x").footer.warnings


def test_a_file_without_the_named_array_is_a_bad_file():
    np.savez("d/a.npz", x=np.arange(3))
    np.savez("d/b.npz", y=np.arange(3))
    assert "b.npz has no array 'x'" in kit.refusal({"a": {"files": "d", "read": {"dataset": "x"}}})
    assert mixed(settings={"on_bad_file": "skip"}, dataset="x").column("x") == [0, 1, 2]


@pytest.mark.parametrize("as_numpy", [False, True])
def test_arrays_behind_the_first_are_named(as_numpy):
    with open("d/a.npy", "wb") as file:
        np.save(file, np.arange(3))
        np.save(file, np.arange(4))
    with pytest.warns(UserWarning, match="a.npy has 160 bytes after its array"):
        assert len(shardmix.load("d", as_numpy=as_numpy)) == 3


@pytest.mark.parametrize(
    ("old", "new"), [(b"NUMPY\x01", b"NUMPY\x07"), (b"(3,), ", b"(-3,),"), (b"(3,)", b"(3,("), (b"'<i8'", b"[1,2]")]
)
def test_damaged_headers(old, new):
    np.save("d/a.npy", np.arange(3))
    Path("d/a.npy").write_bytes(Path("d/a.npy").read_bytes().replace(old, new))
    assert "a.npy is not a NumPy array" in kit.refusal({"a": "d"})


@pytest.mark.parametrize("dtypes", [([("id", "i8")], [("id", "f4")]), ("M8[s]", "m8[s]"), ("?", "U1")])
def test_as_numpy_joins_no_dtypes_with_loss(dtypes):
    for index, dtype in enumerate(dtypes):
        np.save(f"d/{index}.npy", np.zeros(1, dtype))
    with pytest.raises(InputError, match="without loss"):
        shardmix.load("d", as_numpy=True)
    assert shardmix.load("d", as_numpy=True, dtype=dtypes[0]).dtype == dtypes[0]


def test_as_numpy_rounds_no_integer_for_a_null():
    kit.write("d/a.parquet", {"small": [1, None], "id": [2**60 + 1, None]})
    with pytest.raises(InputError, match="'id' has both nulls and integers too large"):
        shardmix.load("d", as_numpy=True)
    np.testing.assert_equal(shardmix.load("d", as_numpy=True, columns=["small"]), [1, np.nan])
