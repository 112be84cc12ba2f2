"""`ShardDataset` with a real DataLoader and real ranks."""

import json
import os
import subprocess
import sys
from itertools import islice
from pathlib import Path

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
    with pytest.raises(shardmix.ShardmixError, match="world_size"):
        dataset(world_size=2).load_state_dict(state)


PROGRAM = """
import json, sys, torch, torch.distributed as dist
from shardmix.torch import ShardDataset
dist.init_process_group("gloo", init_method="file://" + sys.argv[2], rank=int(sys.argv[1]), world_size=2)
seen = []
for batch in torch.utils.data.DataLoader(ShardDataset("out", batch_size=8), batch_size=None, num_workers=2):
    both = [torch.empty_like(batch["id"]) for _ in range(2)]
    dist.all_gather(both, batch["id"])
    seen += torch.cat(both).tolist()
print(json.dumps(seen))
dist.destroy_process_group()
"""


def test_two_gloo_ranks():
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    commands = [[sys.executable, "-c", PROGRAM, str(rank), Path("meeting").absolute()] for rank in range(2)]
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) for command in commands]
    first, second = (json.loads(rank.communicate(timeout=120)[0].splitlines()[-1]) for rank in ranks)
    assert first == second
    assert len(first) == len(set(first)) == 192
