"""Resuming `ShardDataset`: under both kinds of loader, in other shapes, and on real ranks that are killed."""

import json
import os
import pickle
import signal
import subprocess
import sys
from itertools import islice
from pathlib import Path

import pytest

import kit
import shardmix

pytestmark = [
    pytest.mark.trainers,
    pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork", "ignore:.*set_vital"),
]


@pytest.fixture(autouse=True)
def _shards():
    kit.run(kit.numbered({"a": [150, 53]}), shards={"count": 5}, parquet={"row_group_rows": 13})


def dataset(state=None, epoch=None, **options):
    data = shardmix.torch.ShardDataset("out", **{"batch_size": 4, "columns": ["id"]} | options)
    if state:
        data.load_state_dict(json.loads(json.dumps(state)))
    if epoch is not None:
        data.set_epoch(epoch)
    return data


def plain(data, workers, **options):
    from torch.utils.data import DataLoader

    return DataLoader(data, None, num_workers=workers, **options)


def stateful(data, workers, state=None, **options):
    from torchdata.stateful_dataloader import StatefulDataLoader

    loader = StatefulDataLoader(data, None, num_workers=workers, **options)
    loader.load_state_dict(pickle.loads(pickle.dumps(state or {})))
    return loader


def ids(loader, most=None):
    return [row for batch in islice(loader, most) for row in batch["id"].tolist()]


@pytest.mark.parametrize("options", [{}, {"reshuffle": 3, "drop_last": False}])
def test_other_ranks_workers_and_batches_go_on_with_the_rest(options):
    state, seen = None, []
    for ranks, workers, size, steps in [(2, 2, 4, 5), (3, 0, 4, 2), (1, 3, 7, 4), (2, 0, 3, None)]:
        data = [dataset(state, 2, rank=rank, world_size=ranks, batch_size=size, **options) for rank in range(ranks)]
        done = data[0].resumed_batches
        seen += [row for each in data for row in ids(plain(each, workers), steps)]
        state = data[0].state_dict(batches=done + steps) if steps else data[0].state_dict()
    assert len(set(seen)) == len(seen) == 203 - data[0].dropped_rows
    assert (data[0].dropped_rows, state["batches"]) == (0 if options else 3, len(data[0]))


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_only_one_whole_pass_is_short_after_a_resume(workers, persistent):
    first = dataset()
    whole = ids(plain(first, workers))
    resumed = dataset(first.state_dict(batches=7))
    loader = plain(resumed, workers, persistent_workers=persistent)
    assert (ids(loader, 1), resumed.resumed_batches) == (whole[28:32], 7)
    assert (ids(loader), resumed.resumed_batches) == (whole[28:], 0)
    assert ids(loader) == whole


@pytest.mark.parametrize(("workers", "most"), [(0, 1), (1, 1), (0, None)])
def test_another_pass_in_between_does_not_change_the_count(workers, most):
    first = dataset()
    whole = ids(plain(first, 2))
    data = dataset(first.state_dict(batches=3))
    batches = iter(plain(data, 2))
    ids(batches, 6)
    ids(plain(data, workers), most)
    assert ids(plain(dataset(data.state_dict(batches=9)), 2)) == whole[36:]


def test_a_count_from_the_resume_is_noticed():
    first = dataset()
    whole = ids(plain(first, 2))
    resumed = dataset(first.state_dict(batches=3))
    with pytest.warns(UserWarning, match="resumed_batches"):
        states = [resumed.state_dict(batches=step) for step, _ in enumerate(islice(plain(resumed, 2), 5), 1)]
    assert ids(plain(dataset(states[-1]), 2)) == whole[32:]


@pytest.mark.parametrize("workers", [0, 3])
def test_a_stateful_loader_resumes_twice_in_the_same_order(workers):
    whole, state, seen = ids(plain(dataset(epoch=3, reshuffle=2), workers)), None, []
    for epoch, steps in [(3, 7), (None, 1), (3, 0), (3, None)]:
        loader = stateful(dataset(epoch=epoch, reshuffle=2), workers, state)
        seen += ids(loader, steps)
        state = loader.state_dict()
    assert seen == whole == ids(loader)


@pytest.mark.parametrize(("workers", "steps"), [(0, None), (0, 50), (2, None), (2, 50)])
def test_a_stateful_loader_goes_on_to_the_next_epoch(workers, steps):
    loader = stateful(dataset(), workers)
    ids(loader, steps)
    assert ids(stateful(dataset(epoch=1), workers, loader.state_dict())) == ids(plain(dataset(epoch=1), workers))


def test_a_stateful_loaders_state_resumes_on_other_ranks_and_workers():
    state, seen = None, []
    for ranks, steps in [(2, 5), (3, 1)]:
        loaders = [stateful(dataset(rank=rank, world_size=ranks), 2, state) for rank in range(ranks)]
        seen += [row for loader in loaders for row in ids(loader, steps)]
        state = loaders[0].state_dict()
    data = dataset()
    data.load_state_dict(state)
    seen += ids(stateful(data, 3))
    assert len(set(seen)) == len(seen) == 200


PROGRAM = """
import json, os, sys, time, torch, torch.distributed as dist
from pathlib import Path
from torchdata.stateful_dataloader import StatefulDataLoader
from shardmix.torch import ShardDataset
rank, size = map(int, sys.argv[1:])
dist.init_process_group("gloo", init_method=Path(f"meeting{size}").absolute().as_uri(), rank=rank, world_size=size)
loader = StatefulDataLoader(ShardDataset("out", batch_size=4, reshuffle=2), batch_size=None, num_workers=2)
seen = []
if size == 3:
    checkpoint = torch.load("checkpoint.pt")
    loader.load_state_dict(checkpoint["loader"])
    seen = checkpoint["seen"]
for step, batch in enumerate(loader, 1):
    parts = [torch.empty_like(batch["id"]) for _ in range(size)]
    dist.all_gather(parts, batch["id"])
    seen += torch.cat(parts).tolist()
    if (size, rank, step) == (2, 0, 7):
        torch.save({"loader": loader.state_dict(), "seen": seen}, "checkpoint.pt")
    if (size, step) == (2, 9):
        print("running", flush=True)
        time.sleep(120)
print(json.dumps(seen))
dist.destroy_process_group()
"""


def test_two_gloo_ranks_are_killed_and_resumed_as_three():
    def start(size):
        options = {"stdout": subprocess.PIPE, "env": os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, "process_group": 0}
        return [subprocess.Popen([sys.executable, "rank.py", str(rank), str(size)], **options) for rank in range(size)]

    Path("rank.py").write_text(PROGRAM)
    ranks = start(2)
    running = [b"running\n" in rank.stdout for rank in ranks]
    for rank in ranks:
        os.killpg(rank.pid, signal.SIGKILL)
        rank.communicate()
    assert running == [True, True]
    first, *others = (json.loads(rank.communicate(timeout=120)[0].splitlines()[-1]) for rank in start(3))
    assert others == [first, first]
    assert len(first) == len(set(first)) == 203 - (203 - 7 * 8) % 12
