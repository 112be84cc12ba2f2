"""Real files: JetClass-II jets through the real weaver, and Parquet files that trip readers up."""

from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kit


def through(name):
    path = kit.outside_file(f"parquet-testing/{name}.parquet")
    return kit.checked({"a": str(path)}, shuffle="none").table(), pq.ParquetFile(path).read()


@pytest.mark.parametrize(
    "name", ["repeated_no_annotation", "byte_stream_split_extended.gzip", "nested_maps.snappy", "nonnullable.impala"]
)
def test_odd_files(name):
    table, source = through(name)
    assert len(table) > 0
    assert table.schema == source.schema
    assert table.to_pylist() == source.to_pylist()


def test_int96_from_spark():
    column = through("int96_from_spark")[0].column(0)
    assert column.type == pa.timestamp("us")
    expected = [1704141296123456, 1704070800000000, 253402225200000000, 1735599600000000, None, 9089380393200000000]
    assert column.cast(pa.int64()).to_pylist() == expected


def cut_real_jets():
    """Cut the jets into uneven files of three groups. Gives their own file, and the config's `groups`."""
    path = kit.outside_file("jetclass2/JetClassII_example.parquet")
    table = pq.ParquetFile(path).read()
    labels = table["jet_label"].to_numpy()
    which = np.searchsorted(np.quantile(labels, [0.3, 0.6]), labels)
    for number, group in enumerate("abc"):
        for index, rows in enumerate(np.split(np.flatnonzero(which == number), [1, 8])):
            kit.write(f"{group}/{index}.parquet", table.take(rows))
    return path, {group: group for group in "abc"}


def test_real_jets():
    path, groups = cut_real_jets()
    kit.snakemake("--configfile", kit.config_file(groups, shards={"count": 4}))
    result = kit.published()
    assert "OK: all 100 rows" in kit.command("shardmix", "verify", "out", "--deep").stdout
    source = pq.ParquetFile(path).read()
    assert result.table().sort_by("jet_pt").equals(source.sort_by("jet_pt"))


@pytest.mark.trainers
def test_real_jets_in_weaver():
    from weaver.utils.data.fileio import _read_files

    path, groups = cut_real_jets()
    result = kit.run(groups, shards={"count": 4})

    def load(paths):
        jets = _read_files([str(each) for each in paths], pq.read_schema(path).names)
        return jets[np.argsort(jets["jet_pt"])]

    ours, theirs = load(result.files()), load([Path(path)])
    assert str(ours.type) == str(theirs.type)
    assert "?" not in str(ours.type)
    assert ak.array_equal(ours, theirs)
