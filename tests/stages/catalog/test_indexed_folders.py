"""Folders whose index says which files are live. The libraries that write them are the oracles."""

import json
import os
import re
import shutil
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kit
import shardmix
from shardmix.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def ids(pattern):
    return sorted(shardmix.load(pattern)["id"].to_list())


def rows(*numbers):
    return pa.table({"id": numbers, "day": [str(number % 2) for number in numbers]})


def refusal(pattern):
    with pytest.raises(InputError) as caught:
        shardmix.load(pattern)
    return str(caught.value)


def delta_table(path="lake/t", **options):
    """Its rows are 1, 2 and 5. Files with 3 and 4 are still there."""
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake(path, rows(1, 2, 3, 4), **options)
    deltalake.DeltaTable(path).delete("id > 2")
    deltalake.write_deltalake(path, rows(5), mode="append")
    return deltalake.DeltaTable(path)


def commit(version, *actions):
    Path(f"lake/t/_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def test_delta_through_every_kind_of_pattern():
    table = delta_table(partition_by=["day"])
    assert sorted(pl.read_delta(table)["id"]) == [1, 2, 5]
    for pattern in ("lake/t", "lake", "lake/t/**/*.parquet", "lake/*/*/*", "lake/t/day={0,1}"):
        assert ids(pattern) == [1, 2, 5]
    os.symlink("lake/t/day=1", "link")
    assert ids("lake/t/day=1") == ids("lake/t/day=1/*.parquet") == ids("link") == [1, 5]
    result = kit.checked({"a": "lake/t"}, shuffle="none")
    assert sorted(zip(result.column(), result.column("day"), strict=True)) == [(1, "1"), (2, "0"), (5, "1")]
    removed = re.search(r"2 file\(s\) that their Delta table does not list as live: (\S+),", result.summary)[1]
    assert ids(removed) == [2, 4]


def test_delta_from_a_checkpoint_and_with_odd_partitions():
    import deltalake

    odd = pa.table({"id": [1, 2, 3], "day": ["a b", "50%/é", None]})
    deltalake.write_deltalake("lake/t", rows(7), partition_by=["day"])
    deltalake.write_deltalake("lake/t", odd, mode="overwrite")
    deltalake.DeltaTable("lake/t").create_checkpoint()
    Path(f"lake/t/_delta_log/{0:020}.json").unlink()
    deltalake.write_deltalake("lake/t", rows(8), mode="append")
    assert shardmix.load("lake/t").sort("id").to_dicts() == odd.to_pylist() + rows(8).to_pylist()
    checkpoint = next(Path("lake/t/_delta_log").glob("*.checkpoint.parquet"))
    whole = pq.read_table(checkpoint)
    checkpoint.unlink()
    for part, actions in enumerate([whole[:3], whole[3:]], 1):
        assert "lacks version 0" in refusal("lake/t")
        pq.write_table(actions, checkpoint.with_suffix(f".{part:010}.{2:010}.parquet"))
    assert ids("lake/t") == [1, 2, 3, 8]


def test_a_table_with_nothing_removed_reads_as_a_plain_folder():
    import deltalake

    for number in range(4):
        deltalake.write_deltalake("t", rows(number, number + 11), mode="append", partition_by=["day"])
    shutil.copytree("t", "plain", ignore=shutil.ignore_patterns("_delta_log"))
    table, plain = (kit.run({"a": name}, output=f"{name}-out", provenance=True) for name in ("t", "plain"))
    assert table.contents() == plain.contents()
    assert "leaves out" not in table.summary


def test_delta_that_files_alone_do_not_give():
    table = delta_table()
    live = os.path.basename(table.file_uris()[0])
    commit(3, {"add": {"path": live, "deletionVector": {"cardinality": 1}}}, {"remove": {"path": live}})
    message = refusal("lake/t/*.parquet")
    assert "is a Delta table, and it marks deleted rows with deletion vectors" in message
    field = {"name": "id", "type": "long", "metadata": {"delta.columnMapping.physicalName": "col-1"}}
    mapped = {"schemaString": json.dumps({"fields": [field]}), "configuration": {"delta.columnMapping.mode": "name"}}
    for action, words in [
        ({"add": {"path": "s3://other/x.parquet"}}, "data outside its folder"),
        ({"add": {"path": "lost.parquet"}}, "1 file(s) that were not found"),
        ({"protocol": {"readerFeatures": ["catalogManaged"]}}, "feature catalogManaged"),
        ({"metaData": mapped}, "column mapping"),
        ({"add": {"size": 1}}, "its index cannot be read"),
    ]:
        commit(3, action)
        assert words in refusal("lake")
    Path(f"lake/t/_delta_log/{3:020}.json").unlink()
    exec(re.search(r"polars\.scan_delta.*\)", message)[0], {"polars": pl})
    assert ids("rows.parquet") == [1, 2, 5]


def test_iceberg():
    catalogs = pytest.importorskip("pyiceberg.catalog.sql")
    catalog = catalogs.SqlCatalog("test", uri="sqlite:///:memory:", warehouse=Path("lake").absolute().as_uri())
    catalog.create_namespace("n")
    table = catalog.create_table("n.t", rows(1).schema)
    table.append(rows(1, 2, 3, 4))
    assert ids("lake/n/t") == [1, 2, 3, 4]
    table.delete("id > 2")
    table.append(rows(5))
    assert sorted(table.scan().to_arrow()["id"].to_pylist()) == [1, 2, 5]
    shutil.copytree("lake/n/t", "copy")
    for pattern in ("lake", "copy", "copy/data", "copy/data/*.parquet", "copy/**/*"):
        assert ids(pattern) == [1, 2, 5]
    assert "metadata" not in kit.checked({"a": "copy"}).summary

    manifests = sorted(Path("copy/metadata").glob("*-m0.avro"))
    for path in manifests:
        entry = {"status": 1, "snapshot_id": 1, "data_file": {"content": 1, "file_path": "deletes.parquet"}}
        pl.DataFrame([entry]).write_avro(path, name="entry")
    assert "is an Iceberg table, and it marks deleted rows with delete files" in refusal("copy")

    with table.update_schema() as update:
        update.rename_column("day", "shift")
    message = refusal("lake")
    assert "its column 'day' was renamed or dropped" in message
    exec(re.search(r"table\.scan.*\)", message)[0], {"table": table})
    assert shardmix.load("rows.parquet").columns == ["id", "shift"]


def test_saved_hugging_face_datasets():
    import datasets

    splits = {name: datasets.Dataset(rows(*numbers)) for name, numbers in {"old": [9], "test": [7]}.items()}
    datasets.DatasetDict(splits).save_to_disk("d")
    splits = {"train": datasets.Dataset(rows(1, 2, 3)), "test": splits["test"]}
    datasets.DatasetDict(splits).save_to_disk("d", num_shards={"train": 3, "test": 1})
    result = kit.checked({"a": "d/train"}, shuffle="none")
    assert (result.column(), "leaves out" in result.summary) == ([1, 2, 3], False)
    datasets.load_from_disk("d/train").map(lambda row: {"id": row["id"] + 100}).shuffle(seed=0)
    assert list(Path("d/train").glob("cache-*.arrow"))
    assert ids("d/train") == ids("d/train/*.arrow") == ids("d/train/*") == [1, 2, 3]
    assert ids("d") == ids("d/**/*.arrow") == [1, 2, 3, 7]
    assert ids("d/old") == [9]
    assert "The splits test, train of" in kit.run({"a": "d"}, output="both").summary
    assert "saved Hugging Face dataset does not list" in refusal("d/train/cache-*")
    Path("d/train/data-00001-of-00003.arrow").rename("aside")
    assert "were not found" in refusal("d/train")
    Path("d/train/state.json").unlink()  # as in the folders that load_dataset fills
    assert ids("d/train") == [1, 3]


def test_a_partial_copy_is_read_with_a_warning():
    import datasets

    datasets.Dataset(rows(1, 2)).save_to_disk("d", num_shards=2)
    Path("d/data-00001-of-00002.arrow").unlink()
    with pytest.warns(UserWarning, match="is incomplete.*data-00001"):
        assert ids("d") == [1]


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        ("2024/01/f1-0_1-2-3_200.parquet", "several versions"),
        ("2024/01/.f1-0_100.log.1_0-1-0", "log files"),
        (".hoodie/timeline/300_301.replacecommit", "may have replaced"),
        (".hoodie/150.commit.requested", "not complete"),
    ],
)
def test_hudi(extra, words):
    kit.write("t/2024/01/f1-0_1-2-3_100.parquet", rows(1))
    kit.write("t/2024/01/f2-0_1-2-3_150.parquet", rows(2))
    Path("t/.hoodie/timeline").mkdir(parents=True)
    for name in ("2024/01/.hoodie_partition_metadata", ".hoodie/100.commit.requested", ".hoodie/100.commit"):
        Path("t", name).touch()
    assert ids("t") == [1, 2]
    Path("t", extra).touch()
    for pattern in ("t", "t/2024/01/*.parquet"):
        assert re.search(f"Hudi table, and .*{words}", refusal(pattern))


def test_the_output_of_a_spark_stream():
    for name, number in {"a": 1, "b": 2, "failed": 2}.items():
        kit.write(f"s/k=1/{name}.parquet", rows(number))
    Path("s/_spark_metadata").mkdir()
    for batch, name in {"9.compact": "a", "10": "b"}.items():
        entry = {"path": f"hdfs://host/elsewhere/k=1/{name}.parquet", "action": "add"}
        Path("s/_spark_metadata", batch).write_text(f"v1\n{json.dumps(entry)}")
    assert ids("s") == ids("s/k=1/*") == [1, 2]


def test_folders_that_only_look_indexed():
    delta_table("d")
    kit.write("d/other/a.parquet", rows(8))
    kit.write("e/metadata/b.parquet", rows(9))
    Path("e/state.json").write_text("{}")
    assert (ids("d/other"), ids("e")) == ([8], [9])
