"""The distributions that the report is given, against NumPy's histograms of the shards."""

import shutil

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kit
from shardmix.model import versions
from shardmix.model.distributions import NO_CLASS_NAME
from shardmix.stages.tally import planning, totals
from shardmix.storage.workspace import Workspace

CLASSES = {"even": "id % 2 = 0", "third": "id % 6 = 3"}
REWEIGHT = {"classes": CLASSES, "bins": {"x": [5, 20, 30, 90]}}
SPLITS = {"train": {"fraction": 0.7}, "val": {"fraction": 0.3}}


@pytest.fixture(autouse=True)
def _small_bundles(monkeypatch):
    monkeypatch.setattr(planning, "_BUNDLE_SPANS", 2)


def distributions(result):
    output = result.path.parent.parent
    return totals.add_up(result.jobs[-1].work.tallies, versions.resolve(output).manifest, Workspace(output))


def assert_counted(histogram, frame, column):
    for name, counts in histogram.classes.items():
        own = frame[frame["class"] == name]
        rows = own.dropna(subset=column).groupby("id").agg(x=(column, "first"), n=("w", "size"), w=("w", "sum"))
        for found, weights in ((counts.rows, rows.n), (counts.weight, rows.w), (counts.squares, rows.w**2)):
            np.testing.assert_allclose(found, np.histogram(rows.x, histogram.edges, weights=weights)[0], 1e-9, 1e-9)
        outside = own[column] < histogram.edges[0], own[column] > histogram.edges[-1], own[column].isna()
        assert [counts.below, counts.above, counts.missing] == [mask.sum() for mask in outside]


def assert_as_written(result, found):
    for split, own in found.items():
        frame = result.table(split).to_pandas()
        frame["w"] = frame["_weight"].astype(float) if "_weight" in frame else 1.0
        by_class = np.select([frame.id % 2 == 0, frame.id % 3 == 0], list(CLASSES), NO_CLASS_NAME)
        frame["class"] = by_class if own.binned else frame.g
        assert {name: total.rows for name, total in own.classes.items() if total.rows} == dict(
            frame["class"].value_counts()
        )
        assert sum(total.squares for total in own.classes.values()) == pytest.approx(
            (frame.groupby("id").w.sum() ** 2).sum()
        )
        for column, histogram in [*own.histograms.items(), *own.binned.items()]:
            assert_counted(histogram, frame, column)
        assert (own.weights is not None) == ("_weight" in frame)
        if own.weights:
            assert_counted(own.weights, frame, "w")


CASES = {
    "groups": {},
    "weights": {"reweight": REWEIGHT},
    "weaver": {"reweight": REWEIGHT | {"method": "weaver", "base_weight": "x / 7"}, "shuffle": "global"},
    "resample": {"reweight": REWEIGHT | {"mode": "resample"}},
    "upsample": {"reweight": REWEIGHT | {"mode": "upsample"}, "total_rows": 2000, "shuffle": "global"},
    "subset": {"reweight": REWEIGHT, "total_rows": 500, "where": "id % 7 > 0"},
    "repeats": {"total_rows": 4321, "shuffle": "global", "stratify": "g"},
    "entities": {"keep_together": "event", "total_rows": 700},
}


@pytest.mark.parametrize("case", CASES)
def test_the_counts_are_those_of_the_shards(case):
    groups = kit.numbered({"a": [400, 300, 200], "b": [500]}, row_group_size=150)
    settings = {
        "splits": SPLITS,
        "shards": {"count": 3},
        "derive": {"event": "id // 5", "y": "NULLIF(id % 9, 4) - 3.5"},
    }
    histograms = {"x": None, "id": None, "y": {"from": -2, "to": 2, "count": 8}}
    result = kit.run(groups, histograms=histograms, **settings | CASES[case])
    found = distributions(result)
    assert list(found) == list(SPLITS)
    assert_as_written(result, found)
    assert 32 < len(found["val"].histograms["id"].edges) <= 65
    assert (found["val"].histograms["x"].edges == [5, 20, 30, 90]) == ("reweight" in CASES[case])


def test_columns_need_not_be_kept_and_no_shard_is_written_again():
    groups = kit.numbered({"a": [300, 200], "b": [100]})
    whole = distributions(kit.run(groups, reweight=REWEIGHT, histograms="id", output="whole"))
    kit.run(groups, reweight=REWEIGHT, columns="hits")
    result = kit.run(groups, reweight=REWEIGHT, columns="hits", histograms="id")
    assert set(result.kinds) == {"tally", "publish"}
    assert repr(distributions(result)) == repr(whole)


def test_an_append_counts_old_and_new_rows_but_not_those_that_wait():
    settings = {"update": "append", "shards": {"rows": 100}, "histograms": "x", "reweight": REWEIGHT}
    kit.run(kit.numbered({"a": [300, 200]}), **settings)
    result = kit.run(kit.numbered({"a": [250]}, start=500, first_file=2), **settings)
    assert [bundle.rows for job in result.jobs if job.rule == "tally" for bundle in job.work.bundles] == [250]
    assert len(result.table()) == 700
    assert_as_written(result, distributions(result))


def test_a_column_is_derived_only_for_written_rows():
    kit.write("a.parquet", {"text": ["1", "no number", "3"]})
    settings = {"derive": {"n": "CAST(text AS INTEGER)"}, "where": "text <> 'no number'", "histograms": "n"}
    histogram = distributions(kit.run({"a": "a.parquet"}, **settings))["train"].histograms["n"]
    assert (histogram.edges, histogram.classes["a"].rows.tolist()) == ([1, 2, 3, 4], [1, 0, 1])


@given(st.lists(st.lists(st.none() | st.floats(), min_size=1, max_size=4), min_size=1, max_size=3))
def test_found_bins_cover_any_floats(files):
    for folder in ("data", "out"):
        shutil.rmtree(folder, ignore_errors=True)
    for number, values in enumerate(files):
        kit.write(f"data/{number}.parquet", {"x": pa.array(values, pa.float64())})
    histogram = distributions(kit.run({"a": "data"}, histograms="x"))["train"].histograms["x"]
    values, counts = np.array([value for own in files for value in own], float), histogram.classes["a"]
    assert np.isfinite(histogram.edges).all()
    assert counts.rows.tolist() == np.histogram(values[np.isfinite(values)], histogram.edges)[0].tolist()
    assert (counts.below, counts.above) == ((values == -np.inf).sum(), (values == np.inf).sum())
    assert sum(counts.rows) + counts.below + counts.above + counts.missing == len(values)


def test_only_numbers_are_counted():
    groups = kit.numbered({"a": [10]})
    assert "Derive a column" in kit.refusal(groups, histograms="hits")
    assert "histograms: there is no column 'idd'" in kit.refusal(groups, histograms="idd")


@pytest.mark.plots
def test_very_many_bins():
    groups = kit.numbered({"a": [10], "b": [10]})
    reweight = {"bins": {"x": {"from": 0, "to": 100, "count": 100_000}}}
    splits = {"train": {"where": "id % 3 = 0"}, "val": {"where": "id % 3 = 1"}, "test": {"where": "id % 3 = 2"}}
    assert distributions(kit.run(groups, reweight=reweight, splits=splits))["train"].binned == {}
    message = kit.refusal(groups, reweight=reweight, splits=splits, histograms="x", execution={"memory": "300MB"})
    assert "600,006 counts" in message
    assert "execution.memory: 311MB" in message
