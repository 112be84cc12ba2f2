"""Piles on scratch: their damage never reaches a shard, and their space comes back."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import kit
from shardmix.errors import ShardmixError
from shardmix.plan.packed import PackedPieces
from shardmix.stages.schedule import mix_jobs

SETTINGS = {"shuffle": "global", "shards": {"count": 3}}


@pytest.fixture(autouse=True)
def _always_two_passes(monkeypatch):
    monkeypatch.setattr(mix_jobs, "plan_in_memory", lambda dealing: None)


@pytest.fixture
def groups():
    kit.write("a.parquet", {"x": np.random.default_rng(0).random(300_000)})
    return {"a": "a.parquet"}


def pile():
    (path,) = Path("out").rglob("*.arrows")
    return path


def flip(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place:][1:]


def rewriting(suffix, change):
    def harm():
        path = pile().with_suffix(suffix)
        path.write_bytes(change(path.read_bytes()))

    return harm


PILE_HARMS = {
    "a value": rewriting(".arrows", lambda data: flip(data, 5000)),
    "the index": rewriting(".arrows", lambda data: flip(data, -30)),
    "a list of parts": rewriting(".arrows", lambda data: flip(data, -80)),
    "a list's length": rewriting(".arrows", lambda data: flip(data, -10)),
    "cut short": rewriting(".arrows", lambda data: data[:-1000]),
    "empty": rewriting(".arrows", lambda data: b""),
    "gone": lambda: pile().unlink(),
}
NOTE_HARMS = {
    "a note cut short": rewriting(".json", lambda data: data[:20]),
    "a note of another shape": rewriting(".json", lambda data: b'{"chunks": [["a", "a.parquet", 0]]}'),
    "a note without its chunks": rewriting(
        ".json", lambda data: json.dumps(json.loads(data) | {"chunks": []}).encode()
    ),
}


@pytest.mark.parametrize("name", PILE_HARMS | NOTE_HARMS)
def test_what_was_damaged_between_two_runs_is_dealt_again_in_the_second(groups, name):
    def stop(job):
        if job.rule == "gather":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        kit.run(groups, before=stop, **SETTINGS)
    (PILE_HARMS | NOTE_HARMS)[name]()
    assert kit.run(groups, **SETTINGS).contents() == kit.run(groups, output="other", **SETTINGS).contents()


@pytest.mark.parametrize("gauge", [kit.Roomy(), kit.Cramped()], ids=["in memory", "through scratch"])
@pytest.mark.parametrize("fault", ["lost", "doubled"])
def test_rows_that_miss_their_slots_fail_the_run_with_advice_that_works(gauge, fault):
    groups = kit.numbered({"a": [50, 50]})
    settings = {"shuffle": "global", "where": "x > 5"}

    def before(job):
        if job.rule == "deal":  # a pile with sound checksums but wrong rows, as wrong labels would give
            takes = job.work.share.reading.packed.unpacked()
            takes["stop" if fault == "lost" else "position"][1] -= 1
            job.work.share.reading.packed = PackedPieces.of(takes)

    with pytest.raises(ShardmixError, match="arrived" if fault == "lost" else "came twice"):
        kit.run(groups, gauge, before, **settings)
    with pytest.raises(ShardmixError) as caught:
        kit.run(groups, gauge, **settings)
    for folder in re.search(r"Delete the folders (\S+) and (\S+),", str(caught.value)).groups():
        shutil.rmtree(folder)
    assert kit.run(groups, **settings).contents() == kit.run(groups, output="other", **settings).contents()


@pytest.mark.parametrize("name", PILE_HARMS)
def test_a_pile_that_is_damaged_during_a_run_fails_it_and_the_next_one_deals_again(groups, name):
    def before(job):
        if job.rule == "gather":
            PILE_HARMS[name]()

    with pytest.raises(ShardmixError, match="is damaged"):
        kit.run(groups, before=before, **SETTINGS)
    assert not Path("out/current").exists()
    again = kit.checked(groups, **SETTINGS)
    assert again.kinds["deal"] == 1
    assert again.contents() == kit.run(groups, output="other", **SETTINGS).contents()


def test_piles_shrink_as_shards_become_safe_and_a_shard_lost_after_that_is_made_again(groups):
    def before(job):
        if job.rule == "publish":
            assert pile().stat().st_blocks * 512 < pile().stat().st_size / 10
            next(Path("out").rglob("*.parquet")).unlink()

    with pytest.raises(ShardmixError, match="Run again"):
        kit.run(groups, before=before, **SETTINGS)
    assert kit.checked(groups, **SETTINGS).written == 1


def test_a_job_of_a_run_that_was_taken_over_leaves_the_piles_whole(groups):
    def before(job):
        if job.rule == "gather":
            shutil.rmtree("out/.work/runs")
        if job.rule == "publish":
            assert pile().stat().st_blocks * 512 >= pile().stat().st_size

    with pytest.raises(ShardmixError, match="taken over"):
        kit.run(groups, before=before, **SETTINGS)
