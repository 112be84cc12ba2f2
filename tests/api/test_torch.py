"""`ShardDataset` with a real DataLoader."""

import json
import queue
import threading
from itertools import islice, pairwise

import pytest

import kit
import shardmix

pytestmark = [pytest.mark.trainers, pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")]


@pytest.fixture(autouse=True)
def _shards():
    kit.run(kit.numbered({"a": [150, 53]}), shards={"count": 5}, parquet={"row_group_rows": 13})


def dataset(**options):
    return shardmix.torch.ShardDataset("out", batch_size=8, **options)


def loader(data, **options):
    from torch.utils.data import DataLoader

    return DataLoader(data, None, **options)


def ids(data, workers=0, most=None):
    return [batch["id"].tolist() for batch in islice(loader(data, num_workers=workers), most)]


@pytest.mark.parametrize(("pad_to", "width"), [(None, 3), (2, 2), ({"hits": 5}, 5)])
def test_padding(pad_to, width):
    import torch

    batch = next(iter(dataset(pad_to=pad_to)))
    assert (batch["hits"].shape, batch["hits"].dtype, batch["g"]) == ((8, width), torch.float32, ["a"] * 8)
    for row, hits, mask in zip(*(batch[name].tolist() for name in ("id", "hits", "hits_mask")), strict=True):
        assert mask == [place < row % 4 for place in range(width)]
        assert hits == [row * there for there in mask]


@pytest.mark.parametrize("workers", [0, 3])
def test_ranks_and_workers_share_an_epoch(workers):
    ranks = [dataset(rank=rank, world_size=3) for rank in range(3)]
    batches = [ids(data, workers) for data in ranks]
    assert [len(own) for own in batches] == [len(data) for data in ranks] == [8] * 3
    assert len({row for own in batches for batch in own for row in batch}) == 192 == 203 - ranks[0].dropped_rows


def test_epochs_reach_persistent_workers():
    data = dataset()
    batches = loader(data, num_workers=2, persistent_workers=True)
    orders = []
    for epoch in (0, 1, 0):
        data.set_epoch(epoch)
        orders.append([batch["id"].tolist() for batch in batches])
    assert orders[0] == orders[2] != orders[1]


@pytest.mark.parametrize("workers", [0, 3])
def test_resume(workers):
    first = dataset()
    first.set_epoch(4)
    whole, begun = ids(first, workers), ids(first, workers, 7)
    state = json.loads(json.dumps(first.state_dict(batches=7) if workers else first.state_dict()))
    resumed = dataset()
    resumed.load_state_dict(state)
    resumed.set_epoch(4)
    assert begun + ids(resumed, workers) == whole
    with pytest.raises(shardmix.ShardmixError, match=r"another seed.*seed=0"):
        dataset(seed=2).load_state_dict(state)


def test_wrapping_equals_weavers():
    import awkward as ak
    from weaver.utils.data.tools import _repeat_pad

    lists = [[1.0, 2.0, 3.0], [], [4.0], [5.0, 6.0, 7.0, 8.0, 9.0, 10.0], []]
    kit.write("lists/a.parquet", {"hits": lists})
    kit.run({"a": "lists"}, output="wrapped", shuffle="none")
    (batch,) = shardmix.torch.ShardDataset("wrapped", batch_size=5, pad_to=5, pad_mode="wrap")
    assert batch["hits"].tolist() == _repeat_pad(ak.Array(lists), 5).tolist()
    assert batch["hits_mask"].sum(axis=1).tolist() == [3, 0, 1, 5, 0]


@pytest.mark.parametrize(("ranks", "workers"), [(1, 0), (5, 2), (300, 0)])
def test_without_drop_last_every_row_comes_once(ranks, workers):
    data = [dataset(rank=rank, world_size=ranks, drop_last=False) for rank in range(ranks)]
    batches = [ids(each, workers) for each in data]
    assert sorted(row for own in batches for batch in own for row in batch) == list(range(203))
    assert list(map(len, batches)) == list(map(len, data))
    assert len(set(map(len, batches))) == (2 if ranks > 203 else 1)


def test_reshuffling_gives_rows_other_neighbours_in_each_epoch():
    kit.run(kit.numbered({"a": [6000]}, folder="more"), shards={"count": 7}, parquet={"row_group_rows": 100})

    def order(epoch, **options):
        data = dataset(drop_last=False, columns=["id"], **options)
        data.set_epoch(epoch)
        return [row for batch in data for row in batch["id"].tolist()]

    def recurring(first, second):
        return len(set(map(frozenset, pairwise(first))) & set(map(frozenset, pairwise(second)))) / len(first)

    first, second = order(0, reshuffle=4), order(1, reshuffle=4)
    assert sorted(first) == sorted(second) == list(range(6000))
    assert recurring(first, second) < 0.01 < 0.99 < recurring(order(0), order(1))
    assert [row for rank in range(3) for row in order(1, reshuffle=4, rank=rank, world_size=3)] == second


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"reshuffle": True}, "number of shards"),
        ({"reshuffle": 2, "shuffle": False}, "Remove one"),
        ({"pad_to": {"hits": -1}}, "whole number above 0"),
        ({"rank": 1}, "below world_size"),
        ({"pad_mode": "edge"}, "'constant' or 'wrap'"),
    ],
)
def test_refused_options(options, cause):
    with pytest.raises(shardmix.ShardmixError, match=cause):
        dataset(**options)


def test_a_mask_does_not_replace_a_column():
    kit.run({"a": "data/a"}, rename={"x": "hits_mask"})
    with pytest.raises(shardmix.ShardmixError, match="'hits_mask' has the name"):
        next(iter(dataset()))


def test_an_epoch_that_is_set_too_late_is_refused():
    data = dataset()
    batches = iter(loader(data, num_workers=2))
    next(batches)
    data.set_epoch(1)
    with pytest.raises(shardmix.ShardmixError, match="before iter"):
        list(batches)


def test_entities_are_not_reshuffled():
    kit.run({"a": "data/a"}, keep_together="id")
    with pytest.raises(shardmix.ShardmixError, match="keep_together"):
        dataset(reshuffle=2)


def test_it_reads_ahead_and_stops_when_it_is_dropped(monkeypatch):
    from shardmix.api.shard_file import ShardFile

    reads, read = queue.Queue(), ShardFile.read
    monkeypatch.setattr(ShardFile, "read", lambda *arguments: reads.put(1) or read(*arguments))
    threads, batches = set(threading.enumerate()), iter(dataset())
    next(batches)
    assert [reads.get(timeout=30) for _ in range(3)] == [1] * 3
    del batches
    assert (set(threading.enumerate()) - threads, reads.qsize()) == (set(), 0)
