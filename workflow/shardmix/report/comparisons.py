"""Panels that compare histograms: classes with one another, or one sample of rows with others."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from shardmix.report import chart
from shardmix.report.chart import COLOURS, Axis, Band, Chart, Dividers, Mark, Panel, Points, Steps
from shardmix.report.shapes import Bins, Shape, ratio_axis

FEW_CLASSES = 6  # More lines than this cannot be told apart.
_MOST_ON_A_PAGE = 36
_ONE = Dividers([1], "#777777")

Shapes = Mapping[str, Shape]


def of_classes(bins: Bins, shapes: Shapes, y: Axis, target: str | None) -> Panel:
    """A line for each class over their ratios to the target or the first, or else the spread of many classes."""
    if len(shapes) > FEW_CLASSES:
        return _spread(bins, shapes, y, target)
    reference = target if target is not None and target in shapes else next(iter(shapes))
    ratios = {name: shape.over(shapes[reference]) for name, shape in shapes.items() if name != reference}
    marks: list[Mark] = []
    below: list[Mark] = [_errors_of(bins, shapes[reference]), _ONE]
    for number, (name, shape) in enumerate(shapes.items()):
        # Reweighted classes lie on one another. Dashes and shifted error bars let those below show.
        colour, places = COLOURS[number], bins.places(0.2 + 0.6 * (number + 0.5) / len(shapes))
        marks.append(Steps(bins.edges, shape.values, colour, name, dashed=number % 2 == 1))
        marks.append(Points(places, shape.values, colour, errors=shape.errors, has_dots=False))
        if name in ratios:
            below.append(Points(places, ratios[name].values, colour, errors=ratios[name].errors))
    if not any((ratio.values > 0).any() for ratio in ratios.values()):
        return Panel(bins.axis, y, marks)
    return Panel(bins.axis, y, marks, ratio=Panel(bins.axis, ratio_axis(f"÷ {reference}", ratios.values()), below))


def _spread(bins: Bins, shapes: Shapes, y: Axis, target: str | None) -> Panel:
    """In each bin: the least and the greatest class, the middle two thirds of them, and the median."""
    values = np.array([shape.values for shape in shapes.values() if shape.values.any()] or [0 * bins.sizes])
    levels = np.quantile(values, [0, 1 / 6, 0.5, 5 / 6, 1], axis=0)

    def marks(divisor: np.ndarray | float) -> list[Mark]:
        least, low, median, high, greatest = levels / divisor
        found: list[Mark] = [
            Band(bins.edges, least, greatest, chart.PALE_BLUE, f"all {len(values):,} classes"),
            Band(bins.edges, low, high, chart.MID_BLUE, "middle two thirds"),
            Steps(bins.edges, median, chart.DARK_BLUE, "median"),
        ]
        if target is not None and target in shapes:
            found.append(Steps(bins.edges, shapes[target].values / divisor, chart.VERMILION, target, dashed=True))
        return found

    median = np.where(levels[2] > 0, levels[2], np.nan)
    axis = ratio_axis("÷ median", (Shape(level / median, 0 * level) for level in levels[[0, -1]]))
    return Panel(bins.axis, y, marks(1), ratio=Panel(bins.axis, axis, marks(median)))


def of_samples(bins: Bins, shapes: Shapes, y: Axis, ratio: Axis | None, title: str = "") -> Panel:
    """The first sample as a filled histogram, and up to four others as points with error bars."""
    (first, reference), *others = shapes.items()
    marks: list[Mark] = [Band(bins.edges, 0 * reference.values, reference.values, chart.PALE_BLUE, first)]
    if not title or not others:
        marks.append(Steps(bins.edges, reference.values, chart.BLUE))
        marks.append(Points(bins.places(), reference.values, chart.BLUE, errors=reference.errors, has_dots=False))
    below: list[Mark] = [_errors_of(bins, reference), _ONE]
    for number, (name, shape) in enumerate(others):
        colour, places = chart.SAMPLE_COLOURS[number], bins.places(0.2 + 0.6 * (number + 0.5) / len(others))
        marks.append(Points(places, np.where(shape.values > 0, shape.values, np.nan), colour, name, shape.errors))
        values, errors = shape.over(reference)
        below.append(Points(places, values, colour, errors=errors))
    return Panel(bins.axis, y, marks, title, ratio=Panel(bins.axis, ratio, below) if ratio else None)


def ratio_of_samples(samples: Sequence[Shapes]) -> Axis | None:
    """The ratio axis that suits all these sets of samples, or None if they have nothing to compare."""
    first, *others = samples[0]
    ratios = [shapes[name].over(shapes[first]) for shapes in samples for name in others]
    label = f"{others[0]} ÷ {first}" if len(others) == 1 else f"÷ {first}"
    return ratio_axis(label, ratios) if others else None


def _errors_of(bins: Bins, reference: Shape) -> Band:
    """The errors of the divisor, as a band around 1."""
    errors = np.nan_to_num(reference.over(reference).errors)
    return Band(bins.edges, 1 - errors, 1 + errors, chart.LIGHT)


def grids(template: Chart, bins: Bins, classes: Mapping[str, Shapes], has_ratio: bool) -> list[Chart]:
    """A small panel of samples for each class, in as many charts like `template` as that takes."""
    y = bins.y_axis(shape for shapes in classes.values() for shape in shapes.values())
    ratio = ratio_of_samples(list(classes.values())) if has_ratio else None
    panels = [of_samples(bins, shapes, y, ratio, name) for name, shapes in classes.items()]
    columns = len(panels) if len(panels) <= 4 else 3 if len(panels) <= 6 else 4 if len(panels) <= 12 else 6
    height = {2: 200, 3: 140, 4: 130, 6: 72}[columns]
    return [
        replace(paged(template, number, page, len(panels)), panels=panels[page], columns=columns, panel_height=height)
        for number, page in enumerate(pages(len(panels), columns))
    ]


def pages(count: int, columns: int = 1) -> list[slice]:
    """Divide classes evenly among the fewest charts, in whole rows."""
    size = math.ceil(count / math.ceil(count / _MOST_ON_A_PAGE) / columns) * columns
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def paged(template: Chart, number: int, page: slice, count: int) -> Chart:
    """The name and the title of one of several charts."""
    if page.stop - page.start == count:
        return template
    title = f"{template.title} ({page.start + 1} to {page.stop})"
    return replace(template, name=f"{template.name}-{number + 1}", title=title)
