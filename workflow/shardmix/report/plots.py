"""Which plots a version has. Their number and size are bounded, and the page says what that leaves out."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from shardmix.model.distributions import Distributions
from shardmix.model.manifest import Manifest
from shardmix.model.receipts import JobReceipt
from shardmix.model.source_map import SourceMap
from shardmix.report import class_figures, class_plots, column_plots, run_plots
from shardmix.report.chart import Axis, Chart, Panel
from shardmix.report.class_figures import SplitFigures
from shardmix.report.column_plots import Style, Topic
from shardmix.report.drift import Drifts

_MOST_SPLITS = 5
_MOST_CLASSES = 216
_MOST_PANELS = 1400  # in all grids together
_MOST_PANEL_BINS = 24_000  # in all those panels together
_VALIDATION = ("val", "valid", "validation", "dev")


@dataclass
class Plots:
    """The plots of a version, by the section of the report that shows them."""

    shards: dict[str, list[Chart]]  # by split
    jobs: list[Chart] = field(default_factory=list)
    classes: list[Chart] = field(default_factory=list)
    reweighting: list[Topic] = field(default_factory=list)
    reweighted_splits: list[Chart] = field(default_factory=list)
    weights: list[Topic] = field(default_factory=list)
    histograms: list[Topic] = field(default_factory=list)
    compared: list[str] = field(default_factory=list)  # the splits whose classes are shown, with train first
    labels: dict[str, str] = field(default_factory=dict)  # of the classes
    left_out: list[str] = field(default_factory=list)  # sentences

    def all(self) -> list[Chart]:
        topics = [*self.reweighting, *self.weights, *self.histograms]
        return [
            *self.classes,
            *self.reweighted_splits,
            *(chart for topic in topics for chart in [*topic.charts, *topic.by_class]),
            *(chart for charts in self.shards.values() for chart in charts),
            *self.jobs,
        ]


def of_run(
    manifest: Manifest,
    source_map: SourceMap,
    distributions: Distributions,
    figures: dict[str, SplitFigures],
    drifts: Drifts,
    jobs: Sequence[JobReceipt],
) -> Plots:
    """All plots of a version that is being published."""
    plots = Plots(
        _shards(manifest, source_map, drifts), run_plots.of_jobs(jobs, manifest.config["execution"]["memory"])
    )
    if len(manifest.splits) > _MOST_SPLITS:
        plots.left_out.append(
            f"Plots and tables of classes cover {_MOST_SPLITS} of the {len(manifest.splits):,} splits."
        )
    # Train comes first and validation second, since the others are compared with the one, and grids show both.
    splits = sorted(distributions, key=lambda name: (name != "train", name.lower() not in _VALIDATION))
    plots.compared = splits[:_MOST_SPLITS]
    if plots.compared:
        shown = {name: distributions[name] for name in plots.compared}
        _add_distributions(plots, manifest, shown, {name: figures[name] for name in shown})
    return plots


def of_manifest(manifest: Manifest) -> Plots:
    """The plots that need nothing but the manifest, and so can be made for any published version."""
    plots = Plots(_shards(manifest, None, {}))
    if reweight := manifest.reweight:
        style = _style(manifest, class_figures.labels(reweight.classes), len(reweight.bins))
        plots.reweighting = [column_plots.reweighting(reweight, axis, style) for axis in range(len(reweight.bins))]
    return plots


def lost(name: str) -> Chart:
    """An empty plot to stand for one whose file and data are both gone."""
    nothing = Axis("", 0, 1, ticks=[])
    return Chart(name, "This plot was lost, and cannot be drawn again", [Panel(nothing, nothing)])


def _shards(manifest: Manifest, source_map: SourceMap | None, drifts: Drifts) -> dict[str, list[Chart]]:
    return {
        name: run_plots.of_shards(name, split, source_map, drifts.get(name, {}))
        for name, split in islice(manifest.splits.items(), _MOST_SPLITS)
    }


def _style(manifest: Manifest, labels: dict[str, str], columns: int) -> Style:
    """Share the small panels, and their bins, evenly among so many columns."""
    in_grids = min(len(labels), _MOST_CLASSES, _MOST_PANELS // columns)
    bins = int(np.clip(_MOST_PANEL_BINS // (in_grids * columns), 16, 64))
    target = (manifest.config.get("reweight") or {}).get("target", "flat")
    return Style(labels, in_grids, bins, target=None if target == "flat" else labels.get(target))


def _add_distributions(
    plots: Plots, manifest: Manifest, splits: Distributions, figures: dict[str, SplitFigures]
) -> None:
    first, reweight = next(iter(splits.values())), manifest.reweight
    is_weighted = first.weights is not None
    plots.labels = class_figures.labels(dict.fromkeys(name for own in splits.values() for name in own.classes))
    columns = max(1, len(reweight.bins if reweight else ()) + is_weighted + len(first.histograms))
    with_repeats = frozenset(name for name, own in figures.items() if own.has_repeats)
    style = replace(_style(manifest, plots.labels, columns), is_weighted=is_weighted, with_repeats=with_repeats)

    plots.classes = class_plots.charts(figures, dict(islice(plots.labels.items(), _MOST_CLASSES)))
    if len(plots.labels) > _MOST_CLASSES:
        plots.left_out.append(
            f"The plots of class counts have the first {_MOST_CLASSES} of {len(plots.labels):,} classes."
        )
    if len(plots.labels) > style.in_grids:
        plots.left_out.append(
            f"Only the first {style.in_grids} of {len(plots.labels):,} classes have small panels. The large plots "
            "cover all, and stats.json has every histogram."
        )
    if reweight:
        written = splits["train"].binned if "train" in splits else {}
        if not first.binned:
            plots.left_out.append(
                "The bins of reweight are too many for the written rows to be counted in them, so there is no “after”. "
                "Give those columns wider bins under histograms to see it."
            )
        for axis, column in enumerate(reweight.bins):
            plots.reweighting.append(column_plots.reweighting(reweight, axis, style, written.get(column)))
            binned = {name: own.binned[column] for name, own in splits.items() if column in own.binned}
            if len(binned) > 1 and column not in first.histograms and column_plots.has_shape(binned):
                plots.reweighted_splits.append(column_plots.by_split(f"reweight-{axis}-splits", column, binned, style))
    if weights := {name: own.weights for name, own in splits.items() if own.weights}:
        column = manifest.config["reweight"]["column"]
        plots.weights.append(column_plots.weights(column, weights, style))
    for number, column in enumerate(first.histograms):
        histograms = {name: own.histograms[column] for name, own in splits.items()}
        plots.histograms.append(column_plots.histogram(f"histogram-{number}", column, histograms, style))
