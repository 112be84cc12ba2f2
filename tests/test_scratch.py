"""Piles on scratch: their damage never reaches a shard, and their space comes back."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import kit
from shardmix.errors import ShardmixError

SETTINGS = {"shuffle": "global", "shards": {"count": 3}}


@pytest.fixture
def groups():
    kit.write("a.parquet", {"x": np.random.default_rng(0).random(300_000)})
    return {"a": "a.parquet"}


def pile():
    (path,) = Path("out").rglob("*.arrows")
    return path


def flip(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place:][1:]


@pytest.mark.parametrize(
    "harm",
    [lambda d: flip(d, 5000), lambda d: flip(d, -30), lambda d: flip(d, -10), lambda d: d[:-1000], lambda d: b""],
    ids=["a value", "the index", "the index's size", "cut short", "empty"],
)
def test_a_damaged_pile_fails_the_run_and_the_next_one_deals_again(groups, harm):
    def before(job):
        if job.kind == "gather":
            pile().write_bytes(harm(pile().read_bytes()))

    with pytest.raises(ShardmixError, match="is damaged"):
        kit.run(groups, before=before, **SETTINGS)
    assert not Path("out/current").exists()
    again = kit.checked(groups, **SETTINGS)
    assert again.kinds["deal"] == 1
    assert again.contents() == kit.run(groups, output="other", **SETTINGS).contents()


def test_piles_shrink_as_shards_become_safe_and_a_shard_lost_after_that_is_made_again(groups):
    def before(job):
        if job.kind == "publish":
            assert pile().stat().st_blocks * 512 < pile().stat().st_size / 10
            next(Path("out").rglob("*.parquet")).unlink()

    with pytest.raises(ShardmixError, match="Run again"):
        kit.run(groups, before=before, **SETTINGS)
    with pytest.raises(ShardmixError, match="is damaged"):
        kit.run(groups, **SETTINGS)
    assert kit.checked(groups, **SETTINGS).written == 1


def test_a_job_of_a_run_that_was_taken_over_leaves_the_piles_whole(groups):
    def before(job):
        if job.kind == "gather":
            shutil.rmtree("out/.work/runs")
        if job.kind == "publish":
            assert pile().stat().st_blocks * 512 >= pile().stat().st_size

    with pytest.raises(ShardmixError, match="taken over"):
        kit.run(groups, before=before, **SETTINGS)
