"""Settings and values that an export refuses."""

import sys
from pathlib import Path

import pyarrow as pa
import pytest

import kit
from shardmix.errors import InputError

COLUMNS = {
    "": [0, 1],
    "x": [1.5, 2.5],
    "y": [0, 1],
    "text": ["a", "b"],
    "a_pt": [[1.0], [2.0, 3.0]],
    "b_pt": [[1.0], [2.0, 3.0]],
    "nested": [[[1]], [[2]]],
    "pair": pa.array([[1, 2], [3, 4]], pa.list_(pa.int8(), 2)),
    "triple": pa.array([[1, 2, 3], [4, 5, 6]], pa.list_(pa.int8(), 3)),
    "t_d0": [[1.0], [2.0]],
    "t_valid": [[True], [False]],
    "t_loose_d0": [[1.0], [2.0]],
    "t_loose_valid": [[True], [True]],
    "n_x": [[1.0], [2.0]],
    "n_valid": [[1], [0]],
}


def export(columns, length=None, labels=None, name="d"):
    return {"export": {"hdf5": {"datasets": {name: {"columns": columns, "length": length}}, "labels": labels or {}}}}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (export("a_p"), "'a_p' matches no column of the shards. Did you mean 'a_pt'?"),
        (export("x") | {"exclude_columns": "x"}, "'x' matches no column"),
        (export("*"), "a column has no name"),
        (export("text"), "'text' holds string"),
        (export("nested", 2), "'nested' has lists within lists"),
        (export(["x", "a_pt"], 2), "'a_pt' is a list, and 'x' has one value"),
        (export("x", 2), "Remove length"),
        (export("a_*"), "such as length: 40"),
        (export(["pair", "triple"], 2), "'pair' has 2 entries in each row, and 'triple' has 3"),
        (export(["a_*", "b_*"], 2), "'a_pt' and 'b_pt' would both be the field 'pt'"),
        (export("t_*", 2), "belong to two collections"),
        (export("t_d0", 2) | {"exclude_columns": "t_valid"}, "padding in 't_valid', which the shards lack"),
        (export("n_x", 2), "'n_valid' holds int64"),
        (export("a_*", 10**12), "Lower its length"),
        (export("x", labels={"y": ["a", "b"]}), "'y' is in none of the datasets"),
        (export("x", labels={"x": ["a", "b"]}), "'x' holds float64"),
        (export("y", labels={"y": ["a", "a"]}), "names a class twice"),
        (export("y", labels={"y": [f"c{number}" for number in range(5000)]}), "fewer columns or classes"),
        (export("x", name="a/b"), "needs a name of letters"),
        ({"export": {"hdf5": {"datasets": {}}}}, "datasets is empty"),
        (export("x") | {"splits": {"HDF5": {"fraction": 1}}}, "the split 'HDF5'"),
    ],
)
def test_settings_are_refused_before_any_job(settings, message):
    kit.write("data/f.parquet", COLUMNS)
    assert message in kit.refusal({"a": "data"}, before=pytest.fail, where="x > 0", **settings)


def test_the_way_out_for_a_valid_of_numbers():
    kit.write("data/f.parquet", COLUMNS)
    result = kit.checked({"a": "data"}, cast={"n_valid": "bool"}, **export("n_x", 2))
    assert result.manifest["hdf5"]["entries"] == {"d": {"train": 1}}


def test_without_h5py(monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    kit.write("data/f.parquet", COLUMNS)
    with pytest.raises(InputError, match=r"export.hdf5: This needs h5py.*shardmix\[hdf5\]"):
        kit.run({"a": "data"}, **export("x"))
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("columns", "length", "message"),
    [
        ({"y": [0, 1], "x": [1, None]}, None, "'x' has nulls"),
        ({"y": [0, None]}, None, "'y' has nulls"),
        ({"y": [0, 2]}, None, "'y' has the value 2, and its names stand for 0 to 1"),
        ({"y": [0, -1]}, None, "'y' has the value -1"),
        ({"y": [0, 2**32]}, None, "'y' has the value 4294967296"),
        ({"y": [[0], [-3]]}, 1, "'y' has the value -3"),
        ({"y": [[0], [2**32]], "valid": [[True], [False]]}, 1, "'y' has the value 4294967296"),
        ({"y": [[0], [1]], "valid": [[True], [None]]}, 1, "'valid' has nulls"),
        ({"y": [[0], [1, 1]], "x": [[1, 2], [3]]}, 1, "'y' and 'x' have lists of different lengths"),
    ],
)
def test_values_are_refused_and_the_shards_are_kept(columns, length, message):
    kit.write("data/f.parquet", columns)
    assert message in kit.refusal({"a": "data"}, **export("*", length, {"y": ["a", "b"]}))
    assert kit.run({"a": "data"}).written == 0
