"""`rename` and `cast` in whole runs. `tests/columns/test_cast.py` has the rules for single values."""

import pyarrow as pa

import kit


def rows(result, *names):
    return sorted(zip(*map(result.column, names), strict=True))


def test_groups_with_other_names_and_types_mix():
    kit.write("a/f.parquet", {"content": ["x", "y"], "score": [1, 2], "pt": [[0.1], []]})
    kit.write(
        "b/f.parquet", {"text": ["z", "w"], "score": [0.5, None], "pt": pa.array([[2], None], pa.list_(pa.float32()))}
    )
    groups = {"a": {"files": "a", "rename": {"content": "text"}}, "b": "b"}
    result = kit.checked(groups, cast={"score": "float64", "pt": "float32"}, where="text <> 'y'")
    assert rows(result, "text", "score", "pt") == [("w", None, None), ("x", 1, [0.10000000149011612]), ("z", 0.5, [2])]
    assert result.table().schema.types == [pa.string(), pa.float64(), pa.list_(pa.float32())]
