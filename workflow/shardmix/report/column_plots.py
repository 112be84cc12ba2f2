"""The plots of one column's distribution: a column of `reweight`, one of `histograms`, or the weights."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from shardmix import units
from shardmix.errors import first_few
from shardmix.model.distributions import Histogram
from shardmix.model.manifest import ReweightEntry
from shardmix.report import comparisons
from shardmix.report.chart import Chart, Numbers
from shardmix.report.shapes import Bins, Shape, Sums

_MOST_BINS = 100  # of a large panel
_TALL = 277  # the height of a panel together with its ratio


@dataclass(frozen=True)
class Topic:
    """The plots of one column, and what the page says with them."""

    column: str
    charts: list[Chart] = field(default_factory=list)
    by_class: list[Chart] = field(default_factory=list)  # grids with a small panel for each class
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Style:
    """What the plots of all columns have in common."""

    labels: Mapping[str, str]  # of all classes
    in_grids: int  # so many of the first classes get a small panel
    grid_bins: int  # the most bins of a small panel
    target: str | None  # the label of the class whose shape the others take
    is_weighted: bool = False
    with_repeats: frozenset[str] = frozenset()  # the splits in which some rows are written more than once


def reweighting(reweight: ReweightEntry, axis: int, style: Style, written: Histogram | None = None) -> Topic:
    """The classes of train over column number `axis`, before and as they were `written`, if that is known."""
    column, edges = list(reweight.bins.items())[axis]
    if len(edges) < 3:
        return Topic(column, notes=["It has one bin, so there is nothing to plot."])
    grid = [len(own) - 1 for own in reweight.bins.values()]

    def projected(cells: Numbers) -> Numbers:
        return np.asarray(np.reshape(cells, grid).sum(tuple(other for other in range(len(grid)) if other != axis)))

    def before(name: str) -> Sums:
        rows = projected(reweight.classes[name].histogram)
        return Sums(rows, rows)

    def after(name: str) -> Sums:
        assert written
        return Sums(written.classes[name].weight, written.classes[name].squares)

    stages: dict[str, Callable[[str], Sums]] = {"before": before} | ({"after": after} if written else {})
    subtitles = {"before": "The selected rows of train", "after": "Counted from the written rows of train"}
    bins = Bins.of(column, edges, _MOST_BINS)
    shapes = {
        stage: {style.labels[name]: bins.shape(sums(name)) for name in reweight.classes}
        for stage, sums in stages.items()
    }
    y = bins.y_axis(shape for own in shapes.values() for shape in own.values())
    topic = Topic(column, notes=_merging_note(bins, "the large plots"))
    for stage, own in shapes.items():
        panel = comparisons.of_classes(bins, own, y, style.target)
        topic.charts.append(
            Chart(f"reweight-{axis}-{stage}", f"{column} {stage} reweighting", [panel], subtitles[stage])
        )
    if len(reweight.classes) > comparisons.FEW_CLASSES:
        small = Bins.of(column, edges, style.grid_bins)
        classes = {
            style.labels[name]: {stage: small.shape(sums(name)) for stage, sums in stages.items()}
            for name in list(reweight.classes)[: style.in_grids]
        }
        title = f"{column} of each class, {' and '.join(stages)} reweighting"
        subtitle = "“After” is counted from the written rows of train" if written else subtitles["before"]
        template = Chart(f"reweight-{axis}-each", title, [], subtitle)
        topic.by_class.extend(comparisons.grids(template, small, classes, has_ratio=False))
        topic.notes.extend(_merging_note(small, "the small panels"))
    return topic


def histogram(name: str, column: str, splits: Mapping[str, Histogram], style: Style) -> Topic:
    """One column by class and by split. The first of `splits` is the one for training, and the next for validation."""
    (train, first), *_ = splits.items()
    topic, is_weighted = Topic(column, notes=_outside_note(splits)), style.is_weighted
    if not has_shape(splits):
        topic.notes.append("No two bins have rows, so there is nothing to plot.")
        return topic
    bins, rows = Bins.of(column, first.edges, _MOST_BINS), "Weighted rows" if is_weighted else "Rows"
    topic.notes.extend(_merging_note(bins, "the large plots"))
    filled = [label for label, counts in first.classes.items() if any(counts.weight)]
    if empty := [style.labels[label][:40] for label, counts in first.classes.items() if not any(counts.weight)]:
        names = first_few(empty, 5)
        topic.notes.append(f"Classes with no {'weight' if is_weighted else 'rows'} in these bins in {train}: {names}.")
    if len(filled) > 1:
        shapes = {style.labels[label]: _shape_of(bins, first, label) for label in filled}
        panel = comparisons.of_classes(bins, shapes, bins.y_axis(shapes.values()), style.target)
        subtitle = f"{rows} of {train}"
        topic.charts.append(Chart(f"{name}-classes", f"{column} by class", [panel], subtitle))
    if len(splits) > 1 or len(filled) < 2:
        topic.charts.append(by_split(f"{name}-splits", column, splits, style))
    if len(filled) > (1 if len(splits) > 1 else comparisons.FEW_CLASSES):
        small, pair = Bins.of(column, first.edges, style.grid_bins), list(splits)[:2]
        classes = {
            style.labels[label]: {split: _shape_of(small, splits[split], label) for split in pair}
            for label in filled[: style.in_grids]
        }
        title = f"{column} of each class, in {' and '.join(pair)}"
        template = Chart(f"{name}-each", title, [], f"{rows} as written")
        topic.by_class.extend(comparisons.grids(template, small, classes, has_ratio=True))
        topic.notes.extend(_merging_note(small, "the small panels"))
    return topic


def weights(column: str, splits: Mapping[str, Histogram], style: Style) -> Topic:
    """How many rows have which weight. A few heavy rows decide the effective size, so the tails must show."""
    (train, first), *_ = splits.items()
    weightless = sum(counts.below for own in splits.values() for counts in own.classes.values())
    topic = Topic(column, notes=[f"Left out for weighing 0: {units.count(weightless, 'row')}."] * bool(weightless))
    if not has_shape(splits):
        topic.notes.append("All positive weights are about equal, so there is nothing to plot.")
        return topic
    bins, small = (replace(Bins.of(column, first.edges, n), tails_matter=True) for n in (_MOST_BINS, style.grid_bins))
    topic.notes.extend(_merging_note(bins, "the large plots"))
    rows = {style.labels[name]: Sums(own.rows, own.rows) for name, own in first.classes.items() if any(own.rows)}
    subtitle = f"Rows of {train}{_repeats_note(style, train)}"
    if 1 < len(rows) <= comparisons.FEW_CLASSES:
        shapes = {label: bins.shape(sums) for label, sums in rows.items()}
        panel = replace(comparisons.of_classes(bins, shapes, bins.y_axis(shapes.values()), None), ratio=None)
        topic.charts.append(Chart("weights-classes", "Weights by class", [panel], subtitle, panel_height=_TALL))
    else:
        shapes = {"rows": bins.shape(_total(first, False)), "sum of weights": bins.shape(_total(first, True))}
        panel = comparisons.of_samples(bins, shapes, bins.y_axis(shapes.values()), None)
        topic.charts.append(Chart("weights-sums", "Which rows carry the weight", [panel], subtitle, panel_height=_TALL))
    totals = {split: _total(own, is_weighted=False) for split, own in splits.items()}
    if len(totals) > 1:
        note = _repeats_note(style, *totals)
        topic.charts.append(_of_splits("weights-splits", "Weights", bins, totals, f"Rows of all classes{note}"))
    if len(rows) > comparisons.FEW_CLASSES:
        classes = {label: {train: small.shape(sums)} for label, sums in islice(rows.items(), style.in_grids)}
        template = Chart("weights-each", "Weights of each class", [], subtitle)
        topic.by_class.extend(comparisons.grids(template, small, classes, has_ratio=False))
        topic.notes.extend(_merging_note(small, "the small panels"))
    return topic


def has_shape(splits: Mapping[str, Histogram]) -> bool:
    """Whether at least two bins have rows."""
    return bool(np.count_nonzero(sum(np.array(_total(own, False).weight) for own in splits.values())) > 1)


def by_split(name: str, column: str, splits: Mapping[str, Histogram], style: Style) -> Chart:
    """All classes together, in each split."""
    bins = Bins.of(column, next(iter(splits.values())).edges, _MOST_BINS)
    totals = {split: _total(own, is_weighted=True) for split, own in splits.items()}  # Without weights, each is 1.
    return _of_splits(name, column, bins, totals, f"{'Weighted rows' if style.is_weighted else 'Rows'} of all classes")


def _of_splits(name: str, title: str, bins: Bins, totals: Mapping[str, Sums], subtitle: str) -> Chart:
    shapes = {split: bins.shape(sums) for split, sums in totals.items()}
    panel = comparisons.of_samples(bins, shapes, bins.y_axis(shapes.values()), comparisons.ratio_of_samples([shapes]))
    return Chart(name, f"{title} by split" if len(totals) > 1 else title, [panel], subtitle)


def _total(histogram: Histogram, is_weighted: bool) -> Sums:
    total = np.zeros((2, len(histogram.edges) - 1))
    for counts in histogram.classes.values():
        total += np.array((counts.weight, counts.squares) if is_weighted else counts.rows)
    return Sums(*total)


def _shape_of(bins: Bins, histogram: Histogram, name: str) -> Shape:
    counts = histogram.classes.get(name)
    return bins.shape(Sums(counts.weight, counts.squares)) if counts else Shape(0 * bins.sizes, 0 * bins.sizes)


def _repeats_note(style: Style, *splits: str) -> str:
    """For the plots that count weighted rows without their weights, which have errors of √N."""
    return "; errors ignore repeats, so are too small" * (not style.with_repeats.isdisjoint(splits))


def _merging_note(bins: Bins, where: str) -> list[str]:
    return [f"In {where}, every {bins.merged:,} bins are drawn as one."] if bins.merged > 1 else []


def _outside_note(splits: Mapping[str, Histogram]) -> list[str]:
    every = [counts for own in splits.values() for counts in own.classes.values()]
    rows = {
        "below the bins": sum(counts.below for counts in every),
        "above the bins": sum(counts.above for counts in every),
        "with a null or a NaN": sum(counts.missing for counts in every),
    }
    parts = [f"{count:,} {where}" for where, count in rows.items() if count]
    return [f"Rows of these splits that are not drawn: {', '.join(parts)}."] if parts else []
