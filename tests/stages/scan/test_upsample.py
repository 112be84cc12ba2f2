"""`mode: upsample`, judged by counting the rows of the shards with NumPy and pandas."""

import json
from collections import Counter
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kit
from shardmix.errors import InputError, ShardmixError
from shardmix.plan import keyed
from shardmix.plan.upsampling import Pool, Wish, allot
from shardmix.stages.scan import copies, units

EDGES = [0, 1, 2, 3, 4, 6]
FLAVOURS = {"b": "flavour = 5", "c": "flavour = 4", "u": "flavour = 0"}
SPLITS = {"train": {"where": "event % 10 < 7"}, "val": {"where": "event % 10 = 7"}}
SPLITS["test"] = {"where": "event % 10 > 7", "natural": True}


def sources(folder="data", files=3, rows=3000, low=0.0, seed=0):
    """Jets of four flavours in each file. The b-jets are the hardest, and the c-jets rare."""
    rng = np.random.default_rng(seed)
    for number in range(files):
        flavour = rng.choice([5, 4, 0, 15], rows, p=[0.35, 0.1, 0.5, 0.05])
        ids = np.arange(rows) + rows * number + 10**6 * seed
        pt = low + rng.exponential(np.where(flavour == 5, 2.0, 1.3))
        columns = {"id": ids, "event": rng.integers(0, 10**6, rows), "flavour": flavour, "pt": pt}
        kit.write(f"{folder}/{number}.parquet", columns, row_group_size=1000)
    return {"jets": folder}


def upsample(**settings):
    return {"mode": "upsample", "classes": FLAVOURS, "bins": {"pt": EDGES}, "target": "b"} | settings


def histogram(frame, flavour, edges=EDGES):
    return np.histogram(frame.pt[frame.flavour == flavour], edges)[0]


def offered(split, folder="data"):
    frame = pq.read_table(folder).to_pandas()
    return frame.query(SPLITS[split]["where"].replace(" = ", " == "))


def copies_by_bin(source, written):
    """For each flavour and bin, the numbers of copies that its source rows have."""
    source = source[(source.pt <= EDGES[-1]) & (source.flavour != 15)]
    times = source.id.map(written.id.value_counts()).fillna(0).astype(int)
    return times.groupby([source.flavour, np.digitize(source.pt, EDGES)]).agg(set)


@pytest.mark.parametrize("shuffle", ["global", "ranges"])
def test_classes_get_the_targets_shape_at_their_sizes(shuffle, monkeypatch):
    monkeypatch.setattr(units, "_UNIT_ROWS", 1000)
    reweight = upsample(class_weights={"u": 2}, max_repeats=20)
    settings = {"splits": SPLITS, "total_rows": 8000, "shuffle": shuffle, "shards": {"count": 4}}
    result = kit.checked(sources(), reweight=reweight, **settings)
    assert len(result.table("train")) + len(result.table("val")) == 8000
    for split in ("train", "val"):
        source, written = offered(split), result.table(split).to_pandas()
        assert set(written.id) <= set(source.id)
        shape = histogram(source, 5) / histogram(source, 5).sum()
        for flavour, share in ((5, 0.25), (4, 0.25), (0, 0.5)):
            size = (written.flavour == flavour).sum()
            assert abs(size - share * len(written)) < 1
            assert np.abs(histogram(written, flavour) - size * shape).max() < 1
        # So a bin repeats a row only once it has used all of them.
        assert all(max(times) - min(times) <= 1 for times in copies_by_bin(source, written))

        counts = result.manifest["splits"][split]["groups"]["jets"]
        assert (counts["available"], counts["rows"]) == (len(source), len(written))
        assert counts["rows"] - counts["repeats"] == counts["available"] - counts["unused"] == written.id.nunique()
        assert counts["largest_repeat"] == written.id.value_counts().max() > 2
        (charm,) = [
            own for own in result.manifest["reweight"]["upsampled"] if [own["split"], own["name"]] == [split, "c"]
        ]
        times = written.id[written.flavour == 4].value_counts()
        assert (charm["unique"], charm["largest_repeat"]) == (len(times), times.max())
        assert f"c: {times.sum():,} rows, {len(times):,} unique, largest repeat {times.max()}" in result.summary
    assert sorted(result.column("id", "test")) == sorted(offered("test").id)
    assert "upsample:" not in result.summary

    # No shard is made of the repeated rows alone.
    train = result.table().to_pandas()
    repeated = set(train.id[train.id.duplicated()])
    shares = [np.mean([id_ in repeated for id_ in ids]) for ids in result.by_shard()]
    assert max(shares) - min(shares) < 0.06


def test_without_a_total_no_class_gives_more_rows_than_it_has():
    written = kit.checked(sources(), reweight=upsample()).table().to_pandas()
    charm = histogram(pq.read_table("data").to_pandas(), 4).sum()
    assert Counter(written.flavour) == {5: charm, 4: charm, 0: charm}


def test_components_as_in_upp():
    """Each flavour of each sample is a group with a wanted number of jets, and follows its own sample's b-jets."""
    sources("ttbar"), sources("zprime", low=6.0, seed=1)
    sizes = {"b": 1500, "c": 1000, "u": 2000}
    regions = {"ttbar": ("pt < 6", EDGES, 1), "zprime": ("pt >= 6", [6, 7, 8, 12], Fraction(1, 2))}
    groups = {
        f"{sample}_{name}": {"files": sample, "where": f"{where} AND {region}", "weight": int(sizes[name] * factor)}
        for sample, (region, _, factor) in regions.items()
        for name, where in FLAVOURS.items()
    }
    reweight = upsample(bins={"pt": [*EDGES, 7, 8, 12]})
    result = kit.checked(groups, reweight=reweight, total_rows=6750, provenance=True, shards={"count": 5})
    written = result.table().to_pandas()
    assert Counter(written._group) == {name: group["weight"] for name, group in groups.items()}
    for shard in result.by_shard("_group"):
        assert Counter(shard) == {name: group["weight"] // 5 for name, group in groups.items()}
    for sample, (_, edges, factor) in regions.items():
        shape = histogram(pq.read_table(sample).to_pandas(), 5, edges)
        for name, flavour in (("b", 5), ("c", 4), ("u", 0)):
            wanted = float(sizes[name] * factor) * shape / shape.sum()
            assert np.abs(histogram(written, flavour, edges) - wanted).max() < 1
    assert not any("upsample" in warning for warning in result.manifest["warnings"])


def test_weighted_groups_that_share_bins_give_the_shape_together():
    sources("soft"), sources("hard", low=1.0, seed=1)
    groups = {"soft": {"files": "soft", "weight": 2}, "hard": {"files": "hard", "weight": 1}}
    written = kit.checked(groups, reweight=upsample(), total_rows=9000).table().to_pandas()
    assert (written.id < 10**6).sum() == 6000
    shape = histogram(written, 5) / (written.flavour == 5).sum()
    for flavour in (4, 0):
        assert np.abs(histogram(written, flavour) - (written.flavour == flavour).sum() * shape).max() < 3


def test_max_repeats_holds_and_the_other_bins_make_up():
    result = kit.checked(sources(), reweight=upsample(max_repeats=3), total_rows=7500)
    written = result.table().to_pandas()
    assert written.id.value_counts().max() == 3
    assert Counter(written.flavour) == {5: 2500, 4: 2500, 0: 2500}
    off = (histogram(written, 4) - histogram(written, 5)).clip(0).sum() / 2500
    (warning,) = result.manifest["warnings"]
    assert float(warning.split(", ")[1].partition("%")[0]) == pytest.approx(100 * off, abs=0.2)
    assert "of 'c' lie in other bins" in warning
    assert "asks for 3,000 rows of the class 'c', which can give" in kit.refusal(
        {"jets": "data"}, reweight=upsample(max_repeats=3), total_rows=9000
    )


def test_flat_with_groups_as_classes_strata_and_dedupe():
    groups = {"a": sources("a")["jets"], "b": sources("b", seed=1)["jets"]}
    kit.write("a/copy.parquet", pq.read_table("a/0.parquet"))
    reweight = {"mode": "upsample", "bins": {"pt": [0, 1, 2, 4]}}
    settings = {
        "stratify": "flavour",
        "shuffle": "global",
        "dedupe": "id",
        "shards": {"count": 7},
        "total_rows": 12_000,
    }
    result = kit.checked(groups, reweight=reweight, **settings)
    written = result.table().to_pandas()
    assert written.groupby([written.id >= 10**6, np.digitize(written.pt, [1, 2])]).size().tolist() == [2000] * 6
    assert written.id.value_counts().max() == 2
    per_shard = pd.DataFrame(map(Counter, result.by_shard("flavour")))
    assert (per_shard.max() - per_shard.min()).max() <= 1


def test_the_seed_decides_the_rows_and_memory_does_not():
    settings = {"reweight": upsample(), "total_rows": 6000, "shards": {"count": 2}, "shuffle": "global"}
    first = kit.run(sources(), **settings)
    assert kit.run({"jets": "data"}, gauge=kit.Cramped(), output="b", **settings).contents() == first.contents()
    assert kit.run({"jets": "data"}, **settings).jobs == []
    assert Counter(kit.run({"jets": "data"}, seed=1, **settings).column()) != Counter(first.column())


def test_the_draw_does_not_follow_the_order_of_rows_or_files():
    """Each bin has a row in each of four files, and one of them is wanted."""
    for number in range(4):
        kit.write(f"a/{number}.parquet", {"x": np.arange(400) + 0.5, "file": [number] * 400})
    reweight = {"mode": "upsample", "bins": {"x": {"from": 0, "to": 400, "count": 400}}}
    assert min(Counter(kit.run({"a": "a"}, reweight=reweight, total_rows=400).column("file"))[n] for n in range(4)) > 70
    kit.write("b.parquet", {"x": np.full(4000, 0.5), "id": np.arange(4000)})
    ids = np.array(kit.run({"b": "b.parquet"}, reweight=reweight, total_rows=2000, output="b").column())
    assert abs(np.mean(ids % 2) - 0.5) < 0.04
    assert abs(np.mean(ids < 2000) - 0.5) < 0.04


@pytest.mark.parametrize("size", [1, 2, 3, 10, 1001])
def test_each_cells_permutation_is_one_and_is_fair(size):
    salts = keyed.hashed(np.arange(600), 1).repeat(size)
    places = keyed.permuted_each(np.tile(np.arange(size), 600), np.full(600 * size, size), salts).reshape(600, size)
    assert (np.sort(places) == np.arange(size)).all()
    assert np.abs((places < size // 2).mean(axis=0) - size // 2 / size).max() < 0.1


@given(
    st.lists(st.lists(st.sampled_from([0, 0, 1, 2, 7, 1000, 10**9]), min_size=5, max_size=5), min_size=4, max_size=4),
    st.sampled_from([None, 1, 50, 3000, 10**9]),
    st.sampled_from([None, "x"]),
    st.integers(1, 12),
)
def test_sizes_and_caps_always_hold(counts, total, target, cap):
    pools = [Pool("xy"[n % 2], "gh"[n // 2], np.array(own)) for n, own in enumerate(counts)]
    try:
        rows = allot(Wish("train", target, {"g": Fraction(3), "h": Fraction(1)}, total, cap), pools).rows
    except InputError:
        return
    assert (np.array(rows) <= cap * np.array(counts)).all()
    assert np.min(rows) >= 0
    assert total in (None, np.sum(rows))
    assert abs(np.sum(rows[:2]) - 0.75 * np.sum(rows)) < 1


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (
            {"classes": FLAVOURS | {"top": "flavour = 6"}},
            "class 'top' has no rows of 'train' in the bins that 'b' also",
        ),
        ({"classes": {"c": "flavour = 4", "b": "flavour = 6"}}, "class 'b' has no rows of 'train' in the bins. Check"),
        ({"classes": FLAVOURS | {"tau": "event % 10 < 7"}}, "class 'tau' has no rows of 'val'"),
    ],
)
def test_an_empty_class_is_named(settings, words):
    assert words in kit.refusal(sources(rows=500), reweight=upsample(**settings), splits=SPLITS)


def test_the_deep_check_finds_uneven_copies(monkeypatch):
    real = copies.CopyCounter.copies

    def uneven(self, cells):
        times = real(self, cells)
        first, second = np.flatnonzero((cells.classes == 1) & (cells.bins == 0))[:2]
        times[first], times[second] = times[first] + times[second], 0
        return times

    monkeypatch.setattr(copies.CopyCounter, "copies", uneven)
    kit.run(sources(), reweight=upsample(), total_rows=9000)
    with pytest.raises(ShardmixError, match="missing from the shards"):
        kit.deep()


def test_the_deep_check_finds_rows_of_the_wrong_bin(monkeypatch):
    real = copies.CopyCounter.copies

    def shifted(self, cells):
        """Both bins give only some of their rows, so every single row is written as often as it may be."""
        times, is_light = real(self, cells), cells.classes == 2
        times[np.flatnonzero(is_light & (cells.bins == 0) & (times == 0))[0]] = 1
        times[np.flatnonzero(is_light & (cells.bins == 1) & (times == 1))[0]] = 0
        return times

    monkeypatch.setattr(copies.CopyCounter, "copies", shifted)
    kit.run(sources(), reweight=upsample())
    with pytest.raises(ShardmixError, match=r"the shards have .* in bin 0 of the class 'u'"):
        kit.deep()


def test_the_deep_check_counts_the_sources_bins():
    path = kit.run(sources(), reweight=upsample()).path / "manifest.json"
    manifest = json.loads(path.read_text())
    manifest["reweight"]["upsampled"][2]["available"][0] += 1
    path.write_text(json.dumps(manifest))
    with pytest.raises(ShardmixError, match=r"the sources have .* in bin 0 of the class 'u'"):
        kit.deep()
