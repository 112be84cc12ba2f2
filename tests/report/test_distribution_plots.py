"""What the plots of classes and histograms show, against NumPy on the shards."""

import json
import re
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest

import kit
from shardmix.report import files, plots
from shardmix.report.chart import Band, Bars, Points, Steps
from shardmix.report.shapes import Bins, Sums

pytestmark = [pytest.mark.plots, pytest.mark.filterwarnings("error::RuntimeWarning")]

SPLITS = {"test": {"fraction": 0.1}, "val": {"fraction": 0.2}, "train": {"fraction": 0.7}}
PT, ETA = [0, 10, 20, 40, 100], [-3, -1, 0, 1, 3]


@pytest.fixture
def charts(monkeypatch):
    """The charts of the last run by name, in place of their drawings."""
    found = {}

    def keep(own):
        found.clear()
        found.update({chart.name: chart for chart in own})
        return {}

    monkeypatch.setattr(files, "_draw", keep)
    return found


def jets(classes=3, rows=6000, name="c{}".format):
    """The config's groups, and its `reweight` on `pt`."""
    rng = np.random.default_rng(0)
    label = np.arange(rows) % classes
    pt = rng.exponential(15 + 10 * (label % 3))
    kit.write("a.parquet", {"id": np.arange(rows), "label": label, "pt": pt, "eta": rng.normal(size=rows)})
    return {"a": "a.parquet"}, {"classes": {name(n): f"label = {n}" for n in range(classes)}, "bins": {"pt": PT}}


def rows_of(result, split="train", label=None):
    frame = result.table(split).to_pandas()
    return frame if label is None else frame[frame.label == label]


def density(values, weights, edges):
    """The normalised histogram and its errors."""
    sums, squares = (np.histogram(values, edges, weights=own)[0] for own in (weights, weights**2))
    return np.array([sums, np.sqrt(squares)]) / sums.sum() / np.diff(edges)


def marks(panel, kind):
    return [mark for mark in panel.marks if isinstance(mark, kind)]


def words(result):
    return " ".join((result.path / "report.html").read_text().split())


def test_after_is_what_was_written(charts):
    groups, reweight = jets()
    result = kit.run(groups, reweight=reweight | {"target": "c1"}, total_rows=900)  # A subset is not what weights say.
    source = pq.read_table("a.parquet").to_pandas()
    (before,), (after,) = (charts[f"reweight-0-{stage}"].panels for stage in ("before", "after"))
    expected = []
    for label in range(3):
        rows, pt = rows_of(result, label=label), source.pt[source.label == label]
        expected.append(density(rows.pt, rows._weight.astype(float), PT))
        assert marks(before, Steps)[label].values == pytest.approx(np.histogram(pt, PT, density=True)[0])
        assert marks(after, Steps)[label].values == pytest.approx(expected[-1][0])
        assert marks(after, Points)[label].errors == pytest.approx(expected[-1][1])
    assert (after.y.label, after.ratio.y.label) == ("Density", "÷ c1")
    for points, own in zip(marks(after.ratio, Points), expected[::2], strict=True):
        assert np.array([points.y, points.errors]) == pytest.approx(own / expected[1][0])


def test_train_against_validation_and_the_numbers_in_stats(charts):
    groups, reweight = jets()
    result = kit.run(groups, reweight=reweight, splits=SPLITS, histograms={"eta": ETA})
    stats = json.loads((result.path / "stats.json").read_text())
    panels = {None: charts["histogram-0-splits"].panels[0]} | dict(enumerate(charts["histogram-0-each"].panels))
    for label, panel in panels.items():
        rows = [rows_of(result, split, label) for split in ("train", "val")]
        train, val = (density(own.eta, own._weight.astype(float), ETA) for own in rows)
        assert marks(panel, Band)[0].high == pytest.approx(train[0])
        assert marks(panel.ratio, Band)[0].high == pytest.approx(1 + train[1] / train[0])
        ratio = marks(panel.ratio, Points)[0]
        assert np.array([ratio.y, ratio.errors]) == pytest.approx(val / train[0])
    rows = rows_of(result, "val", 2)
    weights = rows._weight.astype(float)
    total = {"rows": len(rows), "weight": weights.sum(), "squares": (weights**2).sum()}
    assert stats["classes"]["val"]["c2"] == pytest.approx(total)
    assert stats["histograms"]["val"]["eta"]["edges"] == ETA
    assert stats["histograms"]["val"]["eta"]["classes"]["c2"] == {
        "rows": np.histogram(rows.eta, ETA)[0].tolist(),
        "below": (rows.eta < -3).sum(),
        "above": (rows.eta > 3).sum(),
        "missing": 0,
        "weight": pytest.approx(np.histogram(rows.eta, ETA, weights=weights)[0]),
        "squares": pytest.approx(np.histogram(rows.eta, ETA, weights=weights**2)[0]),
    }
    assert f"val: {len(rows_of(result, 'val')):,} rows, with an effective size of" in words(result)
    assert f"<td>{round(weights.sum() ** 2 / (weights**2).sum()):,}<td>" in words(result)


def test_the_effective_size_and_the_errors_allow_for_upsampled_copies(charts):
    groups, reweight = jets()
    result = kit.run(groups, reweight=reweight | {"mode": "upsample"}, total_rows=9000, histograms=["eta"])
    (bars,) = marks(charts["classes"].panels[2], Bars)
    for label in range(3):
        rows = rows_of(result, label=label)
        unique = rows.groupby("id").pt.agg(["first", "size"])
        copies = unique["size"]
        assert copies.max() > 2
        assert bars.values[label] == pytest.approx(100 * copies.sum() / (copies**2).sum())
        errors = marks(charts["reweight-0-after"].panels[0], Points)[label].errors
        assert errors == pytest.approx(density(unique["first"], copies, PT)[1])
        assert f"<td>{len(unique):,}<td>{copies.max()}<td>" in words(result)
    assert "Some rows of train are written more than once" in words(result)


def test_repeating_a_whole_group_adds_nothing_to_the_effective_size(charts):
    groups, reweight = jets()
    once = kit.run(groups, reweight=reweight)
    size = re.search(r"with an effective size of [\d,]+", words(once))[0]
    assert "more than once" not in words(once)
    assert size in words(kit.run(groups, reweight=reweight, total_rows=3 * len(once.table())))
    assert "errors ignore repeats" in charts["weights-classes"].subtitle


@pytest.mark.parametrize("count", [30, 188])
def test_every_class_has_a_row_and_a_panel(charts, count):
    groups, reweight = jets(count, name="a long name that differs only at {} in its middle".format)
    kit.run(groups, reweight=reweight, splits=SPLITS, histograms=["eta"])
    labels = [f"{number}. {name}" for number, name in enumerate(reweight["classes"], 1)]

    def pages(name):
        return [chart for chart in charts.values() if chart.name.startswith(name)]

    assert [tick.label for chart in pages("classes") for tick in chart.panels[0].y.ticks] == labels
    for name in ("reweight-0-each", "weights-each", "histogram-0-each"):
        assert [panel.title for chart in pages(name) for panel in chart.panels] == labels


def test_the_page_says_what_it_leaves_out(charts, monkeypatch):
    monkeypatch.setattr(plots, "_MOST_PANELS", 14)
    groups = kit.numbered({f"g{n}": [100] for n in range(8)})
    histograms = {name: {"from": 0, "to": 500, "count": 500} for name in ("x", "id")}
    page = words(kit.run(groups, histograms=histograms, folds=6))
    assert len(charts["histogram-0-each"].panels) == 7
    assert "Only the first 7 of 8 classes have small panels" in page
    assert "cover 5 of the 6 splits" in page
    assert "In the large plots, every 5 bins are drawn as one" in page
    assert re.search(r"not drawn: 2\d\d above the bins", page)


def test_rows_that_the_tallies_lack_are_named(charts, monkeypatch):
    render = files.render

    def with_older_rows(manifest, *others):
        train = replace(manifest.splits["train"], rows=1100)
        return render(replace(manifest, splits={"train": train}), *others)

    monkeypatch.setattr(files, "render", with_older_rows)
    assert "1,000 of the 1,100 rows of train are missing" in words(kit.run(kit.numbered({"a": [100]}), histograms="x"))


def test_without_a_count_there_is_no_after(charts, monkeypatch):
    render = files.render

    def without_binned(manifest, folder, source_map, statistics, distributions, *others):
        distributions = {name: replace(own, binned={}) for name, own in distributions.items()}
        return render(manifest, folder, source_map, statistics, distributions, *others)

    monkeypatch.setattr(files, "render", without_binned)
    groups, reweight = jets()
    assert "too many for the written rows to be counted" in words(kit.run(groups, reweight=reweight, splits=SPLITS))
    assert [name for name in charts if name.startswith("reweight")] == ["reweight-0-before"]


def test_no_plot_says_nothing(charts):
    groups = kit.numbered({"a": [100]})
    result = kit.run(groups, derive={"same": "x * 0"}, histograms=["same"], reweight={"bins": {"x": [0, 100]}})
    assert not charts
    assert words(result).count("there is nothing to plot") == 3


@pytest.mark.parametrize(
    ("edges", "is_log", "label", "sizes"),
    [
        ([0, 5, 10, 15], False, "Fraction per bin", [1, 1, 1]),
        ([0, 1, 3, 7], False, "Density", [1, 2, 4]),
        ([1, 10, 100, 1000], True, "Density per decade", [1, 1, 1]),
        ([1, 5, 100, 200], True, "Density", [4, 95, 100]),
        ([0, 1, 2, 1e9], False, "Fraction per bin", [1, 1, 1]),
    ],
)
def test_the_scale_and_the_density_suit_the_bins(edges, is_log, label, sizes):
    bins = Bins.of("x", edges, 100)
    assert (bins.axis.log, bins.y_label) == (is_log, label)
    assert bins.shape(Sums([1, 1, 2], [1, 1, 2])).values == pytest.approx(np.array([0.25, 0.25, 0.5]) / sizes)


def test_merged_bins_keep_a_level_histogram_level_and_a_steep_one_gets_a_log_axis():
    bins = Bins.of("x", range(12), 4)
    level, steep = (bins.shape(Sums(rows, rows)) for rows in (np.ones(11), 4.0 ** np.arange(11)))
    assert (bins.edges.tolist(), level.values) == ([0, 3, 6, 9, 11], pytest.approx([3 / 11] * 4))
    assert (bins.y_axis([level]).log, bins.y_axis([steep]).log) == (False, True)
