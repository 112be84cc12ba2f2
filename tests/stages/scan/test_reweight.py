"""`reweight`, judged by the histograms of the output."""

import numpy as np
import pytest

import kit

BINS = {"pt": [0, 1, 2, 4], "m": [0, 0.5, 1]}


def sources(first=0, rows=20_000):
    rng = np.random.default_rng(first)
    for group, scale, count in (("sig", 2.0, rows), ("bkg", 0.8, 2 * rows)):
        columns = {"pt": rng.exponential(scale, count), "m": rng.random(count) ** 2, "is_sig": [group == "sig"] * count}
        kit.write(f"{group}/{first}.parquet", columns)
    return {"sig": "sig", "bkg": "bkg"}


def histogram(table, signal):
    frame = table.to_pandas().query(f"is_sig == {signal}")
    return np.histogramdd(frame[["pt", "m"]].to_numpy(), list(BINS.values()), weights=frame.get("_weight"))[0]


def test_flat_with_class_weights():
    classes = {"s": "is_sig", "b": "NOT is_sig"}
    result = kit.checked(sources(), reweight={"bins": BINS, "classes": classes, "class_weights": {"b": 3}})
    table = result.table()
    level = histogram(table, True).mean()
    np.testing.assert_allclose(histogram(table, True), level, rtol=1e-5)
    np.testing.assert_allclose(histogram(table, False), 3 * level, rtol=1e-5)
    assert (min(result.column("_weight")), max(result.column("_weight"))) == (0, 1)
    stored = result.manifest["reweight"]
    assert stored["classes"]["s"]["histogram"] == histogram(table.drop(["_weight"]), True).ravel().tolist()
    assert stored["zero_weight"]["outside"] == sum(pt > 4 for pt in result.column("pt"))


def test_the_shape_of_another_class():
    table = kit.checked(sources(), reweight={"bins": BINS, "target": "sig"}).table()
    np.testing.assert_allclose(histogram(table, False), histogram(table, True), rtol=1e-5)
    shape = histogram(table, True) / histogram(table.drop(["_weight"]), True)
    np.testing.assert_allclose(shape, shape.mean(), rtol=1e-5)


def test_group_weights_are_allowed_for():
    groups = {name: {"files": files, "weight": 1} for name, files in sources().items()}
    table = kit.checked(groups, reweight={"bins": BINS}).table()
    assert histogram(table, True).sum() == pytest.approx(histogram(table, False).sum(), rel=0.03)


def test_resample():
    splits = {"train": {"fraction": 0.8}, "val": {"fraction": 0.2, "natural": True}}
    result = kit.checked(sources(), reweight={"bins": BINS, "mode": "resample"}, splits=splits, shards={"count": 3})
    counts = np.array([histogram(result.table(), signal) for signal in (True, False)])
    assert "_weight" not in result.table().column_names
    assert np.abs(counts - counts.mean()).max() < 4 * counts.mean() ** 0.5
    assert counts.sum() == len(result.table())
    assert len(result.table("val")) == pytest.approx(12_000, rel=0.05)


def test_rows_with_no_bin_and_the_cap():
    values = [0.5] * 9 + [2.0, 3.0, float("nan"), None, -1.0, 0.5, 1.5]
    kit.write("a.parquet", {"id": range(16), "x": values})
    reweight = {"bins": {"x": [0, 1, 2, 3]}, "classes": {"c": "id <> 14"}}
    settings = {"splits": {"train": {"where": "id < 15"}, "val": {"where": "id = 15"}}, "shuffle": "none"}
    result = kit.checked({"a": "a.parquet"}, reweight=reweight, **settings)
    assert result.column("_weight") == pytest.approx([2 / 9] * 9 + [1, 1, 0, 0, 0, 0])
    assert result.column("_weight", "val") == [0]
    assert result.manifest["reweight"]["zero_weight"] == {"no_class": 1, "nan": 2, "outside": 1, "empty_bin": 1}
    capped = kit.run({"a": "a.parquet"}, reweight=reweight | {"max_weight": 2}, **settings)
    assert capped.column("_weight")[0] == pytest.approx((1 / 9) / (2 * 2 / 11))


@pytest.mark.parametrize("mode", ["column", "resample"])
def test_append_keeps_the_first_histograms(mode):
    settings = {"reweight": {"bins": BINS, "mode": mode}, "update": "append", "shards": {"rows": 100}}
    first = kit.run(sources(rows=1000), **settings)
    second = kit.checked(sources(1, 3000), **settings)
    assert second.manifest["reweight"]["classes"] == first.manifest["reweight"]["classes"]
    assert second.written == len(second.files()) - len(first.files()) > 0
