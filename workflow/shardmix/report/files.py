"""The files that describe a version to people. This is what the publish job calls."""

import os
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from shardmix.model.distributions import Distributions
from shardmix.model.manifest import Manifest
from shardmix.model.receipts import JobReceipt
from shardmix.model.source_map import SourceMap
from shardmix.report import card, class_figures, page, plots, run_plots, stats
from shardmix.report.chart import Chart
from shardmix.report.collected import Collected
from shardmix.report.drift import Drifts
from shardmix.storage import disk

# Private. The tests publish thousands of versions, and set this variable where they do not look at the plots.
SKIP_PLOTS = "_SHARDMIX_SKIP_PLOTS"
_LONGEST_NAME = 200  # File systems allow 255 bytes, and a file has a longer name while it is written.


def render(
    manifest: Manifest,
    folder: Path,
    source_map: SourceMap,
    statistics: Collected,
    distributions: Distributions,
    drifts: Drifts,
    jobs: Sequence[JobReceipt],
) -> dict[str, str]:
    """The texts of the statistics, the card, the page and the plots, by their paths within the version's `folder`."""
    figures = class_figures.by_split(manifest, distributions)
    charts = plots.of_run(manifest, source_map, distributions, figures, drifts, jobs)
    svgs = {} if os.environ.get(SKIP_PLOTS) else _draw(charts.all())
    return {
        "stats.json": stats.render(statistics, distributions),
        "README.md": card.render(manifest, folder),
        "report.html": page.render(manifest, figures, drifts, jobs, charts, svgs, _file_name),
        **{_plot_path(manifest, name): svg for name, svg in svgs.items()},
    }


def is_plot(path: str) -> bool:
    """Whether this entry of a manifest's `files` is a plot."""
    return path.endswith(".svg")


def job_plot_paths(manifest: Manifest) -> list[str]:
    """Where the plots of jobs may lie. Which of them a version has depends on the run that first published it."""
    return [_plot_path(manifest, name) for name in run_plots.JOB_PLOTS]


def lost_plot(path: str) -> str:
    """An SVG file that says that the plot at this path was lost."""
    (svg,) = _draw([plots.lost(PurePosixPath(path).stem)]).values()
    return svg


def plots_of(manifest: Manifest, folder: Path) -> dict[str, str]:
    """The plots of the published version in `folder`, as SVG by file name.

    They are its stored files. A version without any gets those drawn that its manifest has the data for.
    """
    stored = [folder / path for path in manifest.files if is_plot(path) and (folder / path).exists()]
    if stored:
        return {path.name: path.read_text(encoding="utf-8") for path in stored}
    return {_file_name(name): svg for name, svg in _draw(plots.of_manifest(manifest).all()).items()}


def _draw(charts: list[Chart]) -> dict[str, str]:
    from shardmix.report import drawing  # only a process that draws pays for importing matplotlib

    return drawing.draw(charts)


def _plot_path(manifest: Manifest, name: str) -> str:
    # Readers take every file in a split's folder for a shard, so plots stay out of it. No split's name has a hyphen.
    taken = any(split.lower() == "plots" for split in manifest.splits)
    return f"{'report-plots' if taken else 'plots'}/{_file_name(name)}"


def _file_name(name: str) -> str:
    if len(name) > _LONGEST_NAME:
        name = f"{name[:40]}-{disk.digest(name)[:8]}"
    return f"{name}.svg"
