"""`shardmix diff` blames no shard on a group's `storage` or `files`, and takes no other setting for those."""

import pytest

import kit
from shardmix.cli import diff
from shardmix.model import versions


def difference(old, new):
    return diff.between(versions.resolve(old.path), versions.resolve(new.path))


@pytest.mark.parametrize("name", ["a", "a.b"])
def test_storage_is_no_reason(name):
    kit.numbered({"a": [30]})
    old = kit.run({name: "data/a"})
    found = difference(old, kit.run({name: {"files": "data/a/*", "storage": {"checksum": True}}}, seed=3))
    assert {change.name for change in found.settings} == {
        "seed",
        f"groups.{name}.files",
        f"groups.{name}.storage.checksum",
    }
    assert [shard.reasons for shard in found.shards.rewritten] == [["the settings changed (seed)"]]


def test_a_column_called_files_is_a_reason():
    kit.numbered({"a": [30]})
    old, new = (kit.run({"a": {"files": "data/a", "derive": {"files": text}}}) for text in ("x + 1", "x + 2"))
    (shard,) = difference(old, new).shards.rewritten
    assert shard.reasons == ["the settings changed (groups.a.derive.files)"]
