"""The chart with a row for each class: its rows in each split, its share of the weight and its effective size."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from shardmix.report import chart, comparisons
from shardmix.report.chart import Axis, Bars, Chart, Mark, Panel, Points, Tick
from shardmix.report.class_figures import ClassFigures, SplitFigures

_NO_ROWS = ClassFigures(0, 0, 0)


def charts(splits: Mapping[str, SplitFigures], labels: Mapping[str, str]) -> list[Chart]:
    """`labels` has the classes to show, and the first of `splits` is the one for training."""
    if len(labels) < 2:
        return []
    (train, figures), *_ = splits.items()
    by_split = {name: [own.classes.get(label, _NO_ROWS) for label in labels] for name, own in splits.items()}
    template, found = Chart("classes", "Rows of each class", []), []
    if figures.has_effective:
        weight = "the weight of all copies of a row" if figures.has_repeats else "a row's weight"
        subtitle = f"The effective size is (Σw)² ÷ Σw², where w is {weight}."
        template = Chart("classes", "Rows and effective sample size of each class", [], subtitle)
    for number, page in enumerate(comparisons.pages(len(labels))):
        names = list(labels.values())[page]
        y = Axis("", 0.4 - len(names), 0.6, ticks=[Tick(-row, name) for row, name in enumerate(names)])
        panels = [_rows(by_split, page, y), _shares(train, figures, by_split[train], page, y)]
        if figures.is_upsampled:
            panels[1] = _unique(train, by_split[train], page, y)
        if figures.has_effective:
            panels.append(_effective(train, by_split[train], page, y))
        height = len(names) * (14 if len(names) > 10 else 28)
        page_chart = comparisons.paged(template, number, page, len(labels))
        found.append(replace(page_chart, panels=panels, columns=len(panels), panel_height=height))
    return found


def _rows(by_split: Mapping[str, Sequence[ClassFigures]], page: slice, y: Axis) -> Panel:
    """Bars for the first split, with room for their numbers, and dots for the others."""
    rows = np.array([[own.rows for own in classes] for classes in by_split.values()])
    most = max(1, rows.max())
    least = rows.min(initial=most, where=rows > 0)
    x = Axis("Rows", 0, 1.35 * most, whole_numbers=True)
    if most > 30 * least:
        x = Axis("Rows", least / 2, most * (2 * most / least) ** 0.35, log=True)
    first, *others = by_split
    marks: list[Mark] = [Bars(rows[0, page], chart.MID_BLUE, first, [f"{count:,}" for count in rows[0, page]])]
    for number, name in enumerate(others):
        # Splits of one size would hide each other, so each lies a little lower than the one before.
        heights = 0.26 * ((len(others) - 1) / 2 - number) / (len(others) / 2) - np.arange(page.stop - page.start)
        own = rows[number + 1, page]
        marks.append(Points(np.where(own, own, np.nan), heights, chart.SAMPLE_COLOURS[number], name))
    return Panel(x, y, marks)


def _shares(split: str, figures: SplitFigures, classes: Sequence[ClassFigures], page: slice, y: Axis) -> Panel:
    shares = [100 * own.weight / (figures.total.weight or 1) for own in classes]
    label = f"Share of the {'weight' if figures.is_weighted else 'rows'} of {split} (%)"
    return _bars(label, shares, page, y)


def _unique(split: str, classes: Sequence[ClassFigures], page: slice, y: Axis) -> Panel:
    shares = [100 * (own.unique or 0) / (own.rows or 1) for own in classes]
    return _bars(f"Unique rows in {split} (% of rows)", shares, page, y)


def _effective(split: str, classes: Sequence[ClassFigures], page: slice, y: Axis) -> Panel:
    shares = [100 * own.effective / (own.rows or 1) for own in classes]
    return _bars(f"Effective size in {split} (% of rows)", shares, page, y)


def _bars(label: str, percentages: Sequence[float], page: slice, y: Axis) -> Panel:
    texts = [f"{value:.3g}" for value in percentages[page]]
    return Panel(
        Axis(label, 0, 1.19 * max(percentages) or 1), y, [Bars(percentages[page], chart.MID_BLUE, texts=texts)]
    )
