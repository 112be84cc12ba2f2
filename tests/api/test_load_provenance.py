"""`shardmix.load(provenance=True)`: each row is what its `_file` holds at its `_row`."""

from pathlib import Path

import h5py
import numpy as np
import polars as pl
import pytest

import kit
import shardmix


def read(path):
    if path.endswith(".npy"):
        return np.load(path)
    with h5py.File(path) as file:
        return file["data"][:]


@pytest.mark.parametrize("suffix", ["npy", "h5"])
@pytest.mark.parametrize("as_numpy", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"axis": 1}, {"stack": True}, {"balance": "files"}, {"dtype": "f4", "columns": ["data"]}], ids=str
)
def test_rows_are_where_it_says(suffix, as_numpy, options):
    Path("d/sub").mkdir(parents=True)
    for name, values in zip(["f2", "f10", "sub/f2"], np.arange(18, dtype="i2").reshape(3, 2, 3), strict=True):
        if suffix == "npy":
            np.save(f"d/{name}.npy", values)
        else:
            with h5py.File(f"d/{name}.h5", "w") as file:
                file["data"] = values
    seen = []
    for rank in range(4):
        share = shardmix.load("d", rank=rank, world_size=4, as_numpy=as_numpy, provenance=True, **options)
        data, files, rows = (share[name] if as_numpy else share[name].to_numpy() for name in ("data", "_file", "_row"))
        assert (data.dtype, rows.dtype) == (options.get("dtype", "i2"), "i8")
        for values, file, row in zip(data, files, rows, strict=True):
            stored = read(f"d/{file}")[np.newaxis] if "stack" in options else read(f"d/{file}")
            assert values.tolist() == stored.take(row, options.get("axis", 0)).tolist()
            seen += values.ravel().tolist()
    assert sorted(seen) == list(range(18))


def test_it_is_that_of_a_run():
    patterns = ["a/*.parquet", "b/*.parquet"]
    kit.write("a/f.parquet", {"id": [0, 1, 2]})
    kit.write("b/f.parquet", {"id": [3, 4]})
    expected = pl.DataFrame(kit.run({"g": {"files": patterns}}, provenance=True).table()).drop("_group").sort("id")
    found = pl.concat(shardmix.load(patterns, rank=rank, world_size=7, provenance=True) for rank in range(7))
    assert found.sort("id").equals(expected)


def test_fields_of_records_are_kept_and_never_replaced():
    np.save("a.npy", np.array([(1, 0.5)], [("n", "i1"), ("x", "f4")]))
    assert shardmix.load("a.npy", as_numpy=True, provenance=True).tolist() == [(1, 0.5, "a.npy", 0)]
    np.save("a.npy", np.array([(1, 7)], [("n", "i1"), ("_row", "i8")]))
    for as_numpy in (False, True):
        with pytest.raises(shardmix.ShardmixError, match="'_row', which exists"):
            shardmix.load("a.npy", as_numpy=as_numpy, provenance=True)
    assert shardmix.load("a.npy", columns=["n"], provenance=True).rows() == [(1, "a.npy", 0)]
