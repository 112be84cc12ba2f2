"""The ways of `shuffle: global`: in one job, in two passes, and in bands. All must give the same bytes."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import kit
from shardmix.errors import ShardmixError
from shardmix.memory import budget
from shardmix.stages.mix import piles
from shardmix.stages.mix.parts import PilePart
from shardmix.stages.mix.storing import ShardWriter
from shardmix.stages.schedule import bands, site
from shardmix.stages.schedule.site import Site
from shardmix.units import MB

TWO_JOBS = {"execution": {"nodes": 2}}
SETTINGS = {
    "plain": {"shards": {"count": 11}},
    "repeats, splits and strata": {
        "where": "id % 7 > 0",
        "stratify": "g",
        "splits": {
            "train": {"fraction": 0.8, "shards": {"count": 9}},
            "val": {"fraction": 0.2, "shards": {"count": 2}},
        },
        "total_rows": 1500,
    },
    "entities": {"derive": {"event": "id % 60"}, "keep_together": "event", "shards": {"count": 11}},
}


@pytest.fixture
def groups():
    return kit.numbered({"a": [130, 70, 260], "b": [55, 61]}, row_group_size=50)


def at_most(count, monkeypatch):
    monkeypatch.setattr(bands, "_bands_of", lambda sorted_bytes: count)


def mixed(groups, name="plain", **settings):
    return kit.run(groups, shuffle="global", **SETTINGS[name] | settings)


def planned(groups, where=kit.SITE, **settings):
    task = kit.pipeline(groups, where, True, shuffle="global", **settings)
    assert not list(task.stages())
    return task.mix_jobs


@pytest.mark.parametrize("gauge", [kit.Roomy(), kit.Cramped()], ids=["roomy", "cramped"])
@pytest.mark.parametrize("name", SETTINGS)
def test_all_ways_give_the_same_bytes(groups, name, gauge, monkeypatch):
    dealt = mixed(groups, name, output="dealt", **TWO_JOBS)
    assert {job.work.band_shards for job in dealt.jobs if job.rule == "gather"} == {1}

    monkeypatch.setattr(site, "_WORTH_A_JOB", 1)
    in_memory = mixed(groups, name, output="memory", gauge=gauge)
    assert [len(job.work.shares) for job in in_memory.jobs if job.rule in ("mix", "deal")] == [2]
    assert in_memory.contents() == dealt.contents()

    at_most(2, monkeypatch)
    banded = mixed(groups, name, gauge=gauge, **TWO_JOBS)
    assert {(job.work.band_shards, job.work.most_bands) for job in banded.jobs if job.rule == "gather"} == {(6, 2)}
    assert banded.contents() == dealt.contents()
    assert kit.deep()[0].startswith("OK")


def test_columns_named_like_those_of_a_pile_and_types_for_pyarrow(monkeypatch):
    at_most(2, monkeypatch)
    for first in (0, 40):
        ids = np.arange(first, first + 40)
        text = pa.array([f"t{n % 3}" for n in ids]).dictionary_encode()
        kit.write(
            f"d/{first}.parquet", {"shard": ids, "slot": -ids, "text": text, "wait": pa.array(ids, "duration[s]")}
        )
    rows = mixed({"a": "d"}, **TWO_JOBS).table().to_pylist()
    found = sorted((row["shard"], row["slot"], row["text"], row["wait"].total_seconds()) for row in rows)
    assert found == [(n, -n, f"t{n % 3}", n) for n in range(80)]


@pytest.mark.parametrize("finished", [1, 4, 7])
def test_a_crash_within_a_band_redoes_no_shard_and_no_pile(groups, finished, monkeypatch):
    write, written = ShardWriter.write, []

    def crash(self, shard, spent=()):
        if len(written) == finished:
            raise KeyboardInterrupt
        written.append(write(self, shard, spent))

    with monkeypatch.context() as patch:
        at_most(2, patch)
        patch.setattr(ShardWriter, "write", crash)
        with pytest.raises(KeyboardInterrupt):
            mixed(groups, **TWO_JOBS)
    left = {pile: pile.stat().st_ino for pile in Path("out").rglob("*.arrows")}

    def piles_are_kept(job):
        assert {pile: pile.stat().st_ino for pile in Path("out").rglob("*.arrows")} == left

    resumed = mixed(groups, before=piles_are_kept, **TWO_JOBS)  # Without those piles it would need no bands.
    assert (len(left), resumed.written) == (2, 11 - finished)
    assert resumed.contents() == mixed(groups, output="calm").contents()


def test_damage_to_a_band_fails_the_run_and_the_next_one_mends_it(groups, monkeypatch):
    at_most(2, monkeypatch)

    def damage(job):
        if job.rule == "gather":
            (part,) = piles.parts_for(job.work.piles.paths[:1], 0)
            with part.file.open("r+b") as file:
                file.seek(part.offset + part.length - 8)
                file.write(b"damaged!")

    with pytest.raises(ShardmixError, match="is damaged"):
        mixed(groups, before=damage, **TWO_JOBS)
    assert mixed(groups, **TWO_JOBS).contents() == mixed(groups, output="calm").contents()


def test_parts_keep_their_size_and_a_job_reads_only_its_own_index(monkeypatch):
    monkeypatch.setattr(budget, "LEAST_PART", least := 20_000)
    for index in range(4):
        kit.write(f"d/{index}.parquet", {"x": np.arange(50_000) + 50_000 * index})
    sizes, read = [], PilePart.read

    def measure(job):
        if job.rule == "gather" and not sizes:
            work = job.work
            for band in range(-(-100 // work.band_shards)):
                sizes.extend(part.length for part in piles.parts_for(work.piles.paths, band))
            monkeypatch.setattr(PilePart, "read", lambda part, seed=0: lists.append(part.length) or read(part, seed))
            piles.parts_for(work.piles.paths, 3)
            monkeypatch.setattr(PilePart, "read", read)

    lists = []
    result = mixed({"a": "d"}, shards={"count": 100}, before=measure, **TWO_JOBS)
    assert least <= np.mean(sizes) < 3 * least  # With a band for each shard it would be 12,000.
    assert lists == [bands.INDEX_ENTRY_BYTES] * 2
    assert sorted(result.column("x")) == list(range(200_000))


def test_a_job_of_fixed_iterations_has_whole_bands(groups):
    jobs = planned(groups, shards={"count": 50}, execution={"iterations_per_job": 5})
    assert [[shard.index for shard in job.work.shards] for job in jobs.gather] == np.arange(50).reshape(-1, 5).tolist()
    assert {job.work.band_shards for job in jobs.gather} == {5}
    said = kit.command("shardmix", "plan", kit.config_file(groups, shuffle="global", shards={"count": 48}, **TWO_JOBS))
    assert "3 passes instead of 2. They are first dealt into 16 bands of 3 shards." in said.stdout


@pytest.mark.parametrize("execution", [{"nodes": 2}, {"iterations_per_job": 6}])
def test_a_gather_job_whose_index_would_be_too_large_becomes_several(groups, execution, monkeypatch):
    settings = {"shards": {"count": 12}, "execution": execution}
    expected = mixed(groups, output="plain", **settings).contents()
    monkeypatch.setattr(bands, "MOST_INDEX_BYTES", 400)
    index_bytes, list_of_parts = [], piles._list_of_parts

    def counted(pile, band):
        found = list_of_parts(pile, band)
        index_bytes[-1] += bands.INDEX_ENTRY_BYTES + len(found)
        return found

    monkeypatch.setattr(piles, "_list_of_parts", counted)
    result = mixed(groups, before=lambda job: job.rule == "gather" and index_bytes.append(0), **settings)
    assert max(index_bytes) <= 400 < sum(index_bytes) / 2
    assert result.contents() == expected


def test_a_band_with_too_many_parts_is_refused_with_a_setting_that_works(groups, monkeypatch):
    monkeypatch.setattr(bands, "most_parts", lambda limit: limit // (1000 * MB))
    settings = {"shuffle": "global", "shards": {"count": 4}}
    message = kit.refusal(groups, execution={"nodes": 2, "memory": "500MB"}, **settings)
    memory = message.rpartition("execution.memory: ")[2].rstrip(".")
    assert kit.run(groups, execution={"nodes": 2, "memory": memory}, **settings).written == 4


def test_one_pass_is_taken_where_the_rows_fit_and_nothing_asks_for_more_jobs():
    for index in range(4):  # 512 MB when decoded
        kit.write(f"d/{index}.parquet", {name: np.zeros(1_000_000) for name in "abcdefghijklmnop"})

    def rules(where=kit.SITE, **execution):
        return list(planned({"a": "d"}, where, shards={"count": 8}, execution=execution).by_rule)

    jobs = planned({"a": "d"}, shards={"count": 8}, execution={"memory": "2GB"})
    assert [(job.rule, job.threads, len(job.work.shares)) for job in jobs.mix] == [("mix", 2, 2)]
    assert (jobs.scratch, jobs.deal, jobs.decoded) == (0, [], jobs.needed)
    assert rules(memory="2GB", nodes=1) == rules(Site(cluster=True), memory="2GB") == ["mix"]
    assert rules(memory="700MB") == rules(memory="2GB", nodes=2) == ["deal", "gather"]
    assert rules(memory="2GB", iterations_per_job=1) == ["deal", "gather"]
    assert rules(Site(cores=64, memory=10**11), memory="2GB") == ["deal", "gather"]  # It has no room for more threads.
