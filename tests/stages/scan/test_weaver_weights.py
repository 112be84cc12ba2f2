"""`method: weaver`, against weaver's own `WeightMaker`."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kit
from shardmix.stages.scan.weaver_weights import percentile

# float32 rounds the last edge of `eta` upwards, and its first downwards.
BINS = {"pt": np.geomspace(200, 2500, 9).tolist(), "eta": [-2.4, -1.1, 0.1, 0.7, 2.4]}
CLASSES = {"low": "label < 2", "two": "label = 2", "high": "label >= 3 AND label < 6"}
OVERLAPPING = CLASSES | {"two": "label >= 1 AND label <= 3"}


def sources(rows=4000):
    rng = np.random.default_rng(5)
    for number in range(3):
        label = rng.integers(0, 7, rows)
        eta = rng.normal(0, 1.2, rows).astype(np.float32)
        eta[:60] = np.resize(np.float32([*BINS["eta"], np.nan]), 60)
        columns = {"id": np.arange(rows) + number * rows, "label": label, "eta": eta}
        columns["pt"] = (180 + rng.exponential(120 * (1 + label))).astype(np.float32)
        columns["xsec"] = (rng.lognormal(0, 1, rows) * rng.choice([1, -1], rows, p=[0.97, 0.03])).astype(np.float32)
        kit.write(f"data/{number}.parquet", columns, row_group_size=1500)
    return {"jets": "data"}


def weavers_own(monkeypatch, classes, files, **options):
    """The table that weaver makes of these files, and the weight that it then gives each selected row of all files."""
    import awkward as ak
    from weaver.utils.data import preprocess
    from weaver.utils.data.config import DataConfig

    monkeypatch.setattr(preprocess.time, "sleep", lambda seconds: None)
    python = {name: f"({text})".replace(" = ", " == ").replace(" AND ", ") & (") for name, text in classes.items()}
    weights = {"use_precomputed_weights": False, "reweight_vars": BINS, "reweight_classes": list(classes)}
    config = DataConfig(
        print_info=False,
        selection="id % 10 != 0",
        new_variables=python,
        labels={"type": "simple", "value": list(classes)},
        weights=weights | {"reweight_method": "flat"} | options,
    )
    if "reweight_hists" not in options:
        config = preprocess.WeightMaker(files, config).produce()
    rows = preprocess._apply_selection(ak.from_parquet("data"), config.selection)
    rows = preprocess._build_new_variables(rows, config.train_var_funcs)
    return config.reweight_hists, dict(zip(rows["id"].tolist(), preprocess._build_weights(rows, config), strict=True))


STORED = {name: np.random.default_rng(len(name)).random((8, 4)) for name in CLASSES}
CASES = {
    "flat": ({}, {}),
    "ref": ({"target": "low"}, {"reweight_method": "ref"}),
    "threshold": ({"threshold": 35}, {"reweight_threshold": 35}),
    "class_weights": ({"class_weights": {"two": 0.25}}, {"class_weights": [1, 0.25, 1]}),
    "outside": ({"outside": "edge"}, {"reweight_discard_under_overflow": False}),
    "overlapping": ({"classes": OVERLAPPING}, {}),
    "base_weight": ({"base_weight": "xsec"}, {"reweight_basewgt": "xsec"}),
    "everything": (
        {"base_weight": "xsec", "target": "low", "outside": "edge", "threshold": 20, "classes": OVERLAPPING},
        {
            "reweight_basewgt": "xsec",
            "reweight_method": "ref",
            "reweight_discard_under_overflow": False,
            "reweight_threshold": 20,
        },
    ),
    "table": (
        {"table": {name: own.ravel().tolist() for name, own in STORED.items()}, "base_weight": "xsec"},
        {"reweight_hists": dict(STORED), "reweight_basewgt": "xsec"},
    ),
}
SETTINGS = {
    "where": "id % 10 <> 0",
    "splits": {"train": {"files": "{0,1}.parquet"}, "val": {"files": "2.parquet"}},
    "shards": {"count": 2},
}


def reweight(**settings):
    return {"method": "weaver", "column": "weight", "bins": BINS, "classes": CLASSES} | settings


@pytest.mark.trainers
@pytest.mark.filterwarnings("ignore::RuntimeWarning:weaver")
@pytest.mark.parametrize("case", CASES)
def test_the_weights_are_weavers(case, monkeypatch):
    ours, theirs = CASES[case]
    result = kit.checked(sources(), reweight=reweight(**ours), **SETTINGS)
    train = ["data/0.parquet", "data/1.parquet"]
    table, weights = weavers_own(monkeypatch, ours.get("classes", CLASSES), train, **theirs)
    for name, own in result.manifest["reweight"]["classes"].items():
        np.testing.assert_allclose(own["weights"], table[name].ravel(), rtol=2e-6)
    written = pa.concat_tables([result.table("train"), result.table("val")])
    assert sorted(written["id"].to_pylist()) == sorted(weights)
    np.testing.assert_allclose(written["weight"], [weights[id_] for id_ in written["id"].to_pylist()], rtol=2e-6)


@pytest.mark.trainers
@pytest.mark.filterwarnings("ignore::RuntimeWarning:weaver")
def test_a_repeated_group_counts_as_often_as_it_is_written(monkeypatch):
    sources()
    groups = {"once": {"files": "data/{0,1}.parquet", "weight": 1}, "more": {"files": "data/2.parquet", "weight": 2}}
    result = kit.run(groups, where=SETTINGS["where"], total_rows=21_600, reweight=reweight(base_weight="xsec"))
    table, _ = weavers_own(monkeypatch, CLASSES, list(map(str, result.files())), reweight_basewgt="xsec")
    for name, own in result.manifest["reweight"]["classes"].items():
        np.testing.assert_allclose(own["weights"], table[name].ravel(), rtol=2e-6)


def test_a_small_case_by_hand():
    """The median of 1, 4 and 9 caps the first class at 4 rows a bin. The second has only 3, and limits both."""
    x = [0.5] + [1.5] * 4 + [2.5] * 9 + [0.5] * 3
    kit.write("a.parquet", {"x": x, "is_first": [True] * 14 + [False] * 3})
    classes = {"a": "is_first", "b": "NOT is_first"}
    settings = reweight(bins={"x": [0, 1, 2, 3]}, classes=classes, threshold=50)
    result = kit.checked({"g": "a.parquet"}, reweight=settings, shuffle="none")
    assert result.column("weight") == pytest.approx([0.3] * 5 + [0.3 * 4 / 9] * 9 + [0.9] * 3)
    assert "_weight" not in result.table().column_names


def test_memory_changes_no_byte_and_append_no_weight():
    settings = SETTINGS | {"reweight": reweight(base_weight="xsec"), "update": "append", "shards": {"rows": 1000}}
    settings["splits"] = None
    first = kit.run(sources(), **settings)
    assert kit.run({"jets": "data"}, gauge=kit.Cramped(), output="cramped", **settings).contents() == first.contents()
    kit.write("data/3.parquet", pq.read_table("data/0.parquet"))
    second = kit.checked({"jets": "data"}, **settings)
    assert second.manifest["reweight"]["classes"] == first.manifest["reweight"]["classes"]
    assert first.contents().items() < second.contents().items()


def test_resampling_keeps_rows_by_weavers_weights():
    weights = kit.run(sources(), reweight=reweight(), output="weighted").column("weight")
    kept = kit.checked({"jets": "data"}, reweight=reweight(mode="resample", column="_weight")).table()
    assert abs(len(kept) - sum(weights)) < 4 * sum(weights) ** 0.5


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"classes": CLASSES | {"none": "label > 9"}}, "the class 'none' has no rows of train"),
        ({"base_weight": "NULLIF(label, 2)"}, "is null, NaN or beyond"),
        ({"base_weight": "xsex"}, "reweight.base_weight: `xsex` uses the column"),
        ({"classes": {"rare": "id < 100"}, "base_weight": "xsec"}, "90% of the rows of train have no positive weight"),
        ({"column": "xsec"}, "choose another name with reweight.column"),
    ],
)
def test_refusals(settings, words):
    assert words in kit.refusal(sources(500), reweight=reweight(**settings))


@given(
    st.lists(st.tuples(st.floats(-1e6, 1e6, width=32), st.integers(1, 4)), min_size=1, max_size=30), st.integers(0, 100)
)
def test_the_percentile_is_numpys(counted, percent):
    values, rows = np.float32([value for value, _ in counted]), np.array([count for _, count in counted])
    parts = [(values[:5], rows[:5]), (values[5:], rows[5:])]
    wanted = np.percentile(values.repeat(rows).astype(float), percent)
    assert percentile(lambda: parts, percent) == pytest.approx(wanted, rel=1e-9, abs=1e-6)
