"""`keep_together`."""

from itertools import groupby

import numpy as np
import pytest

import kit

TOGETHER = {"keep_together": "q"}


def queries(keys, cuts=(), folder="d", first=0):
    """Files that are cut at these rows, whatever entity is there."""
    for index, rows in enumerate(np.split(np.arange(len(keys)), cuts), first):
        kit.write(f"{folder}/f{index}.parquet", {"id": rows + 1000 * first, "q": [keys[row] for row in rows]})
    return {"a": folder}


def entities(result, split="train"):
    return [
        [[row["id"] for row in run] for _, run in groupby(shard.to_pylist(), lambda row: row["q"])]
        for shard in result.shards(split)
    ]


@pytest.mark.parametrize("shuffle", ["ranges", "global", "none"])
def test_entities_stay_whole_across_files(shuffle):
    sizes = np.random.default_rng(0).integers(1, 9, 80)
    keys = [f"q{key}" for key in np.repeat(range(80), sizes)]
    groups = queries(keys, [50, 51, 52, int(sizes[:40].sum()), 300])
    found = entities(kit.checked(groups, shuffle=shuffle, shards={"count": 5}, **TOGETHER))
    order = [entity for shard in found for entity in shard]
    assert sorted(order) == [rows.tolist() for rows in np.split(np.arange(sizes.sum()), sizes.cumsum()[:-1])]
    assert all((shard == sorted(shard)) == (shuffle == "none") for shard in found)


def test_scattered_entities_need_global():
    groups = queries([1, 2, 1, 3, 2, 1], [3])
    message = kit.refusal(groups, **TOGETHER)
    assert "shuffle: global" in message
    assert "q = " in message
    assert sorted(entities(kit.checked(groups, shuffle="global", **TOGETHER))[0]) == [[0, 2, 5], [1, 4], [3]]


@pytest.mark.parametrize(("cuts", "sizes"), [("rows", [4, 6]), ("catboost", [9, 1]), ("catboost_old", [9, 1])])
def test_cuts(cuts, sizes):
    groups = queries([0] * 4 + [1] * 5 + [2])
    assert (
        list(map(len, kit.checked(groups, cuts=cuts, shuffle="none", shards={"count": 2}, **TOGETHER).shards()))
        == sizes
    )


def test_refusals():
    groups = queries([0, 1, 1, 1], [3])
    assert "not enough objects" in kit.refusal(groups, cuts="catboost", shuffle="none", shards={"count": 2}, **TOGETHER)
    assert "too few entities" in kit.refusal(groups, shards={"count": 3}, **TOGETHER)
    assert "divides the entity q = 1" in kit.refusal(groups, load_range=[0, 0.7], **TOGETHER)
    assert "divides the entity q = 1" in kit.refusal(groups, splits={"train": {"files": "f0*"}}, **TOGETHER)
    assert "q = 1" in kit.refusal(
        groups, splits={"train": {"where": "id < 2"}, "val": {"where": "id >= 2"}}, **TOGETHER
    )
    assert "null or NaN in row 1" in kit.refusal(queries([0, None], folder="n"), **TOGETHER)


def test_append():
    settings = {"update": "append", "shards": {"rows": 6}, **TOGETHER}
    kit.run(queries([0, 0, 0, 1, 1, 1]), **settings)
    kit.checked(queries([2, 2, 2, 3, 3, 3, 4, 4], first=1), **settings)
    result = kit.checked(queries([4, 5, 5, 5], first=2), **settings)
    assert sorted(entities(result)[2]) == [[1006, 1007, 2000], [2001, 2002, 2003]]
    assert "published entity q = 5" in kit.refusal(queries([5] * 6, first=3), **settings)
