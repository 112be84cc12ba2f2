"""The deep check finds a manifest whose measures or epochs are not those of the rows."""

import json

import pytest

import kit
from shardmix.errors import ShardmixError


def fails_after(result, change):
    path = result.path / "manifest.json"
    sound, manifest = path.read_text(), result.manifest
    change(manifest)
    path.write_text(json.dumps(manifest))
    with pytest.raises(ShardmixError) as caught:
        kit.deep()
    path.write_text(sound)
    return str(caught.value)


def move_measure(manifest):
    measure = manifest["splits"]["train"]["shards"][1]["measure"]
    measure["a"] += 1
    measure["b"] -= 1


@pytest.mark.parametrize("shuffle", ["ranges", "global"])
def test_wrong_measures_of_a_shard_and_of_the_sources(shuffle):
    settings = {"measure": "array_length(hits)", "columns": ["id"], "shards": {"count": 3}, "total": 500}
    result = kit.checked(kit.numbered({"a": [100], "b": [60]}), shuffle=shuffle, **settings)
    true = sum(row % 4 for row in result.by_shard()[1] if row < 100)
    said = f"shard-000001.parquet has a measure of {true} for 'a', and the manifest says {true + 1}"
    assert said in fails_after(result, move_measure)
    message = fails_after(
        result, lambda manifest: manifest["splits"]["train"]["groups"]["b"].update(available_measure=91)
    )
    assert "'b' has a measure of 90 for 'train', and the manifest says 91" in message


def test_rows_that_look_alike_give_bounds():
    groups = kit.numbered({"a": [100], "b": [60]})
    settings = {"measure": "1 + id % 2", "derive": {"same": "id * 0"}, "columns": ["same"], "shards": {"count": 2}}
    result = kit.checked(groups, shuffle="global", **settings)
    message = fails_after(result, lambda manifest: manifest["splits"]["train"]["shards"][0]["measure"].update(a=140))
    assert "has a measure of 80 to 160 for all groups" in message


def test_a_group_that_passes_its_cap():
    groups = {"a": {"files": kit.numbered({"a": [10]})["a"], "max_epochs": 3}}
    result = kit.checked(groups, total_rows=30)
    message = fails_after(result, lambda manifest: manifest["config"]["groups"]["a"].update(max_epochs=2))
    assert "max_epochs: rows of 'a' are in 'train' 3 times" in message
