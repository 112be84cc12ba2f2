"""`report.html`. It holds copies of the plots, so that it works offline and without the version's other files."""

import re
from collections.abc import Callable, Sequence
from itertools import islice
from urllib.parse import quote

import yaml
from markupsafe import escape

from shardmix.model.manifest import Manifest
from shardmix.model.receipts import JobReceipt
from shardmix.report import as_ascii, templates
from shardmix.report.class_figures import SplitFigures
from shardmix.report.drift import Drifts
from shardmix.report.plots import Plots
from shardmix.report.run_plots import by_rule

_MOST_ROWS = 1000  # of a table
_MOST_CONFIG_CHARACTERS = 100_000
_CUT_FLOW_STEPS = ("source", "load_range", "where", "group_where", "dedupe", "splits", "resample", "upsample")


def render(
    manifest: Manifest,
    figures: dict[str, SplitFigures],
    drifts: Drifts,
    jobs: Sequence[JobReceipt],
    plots: Plots,
    svgs: dict[str, str],
    file_name: Callable[[str], str],
) -> str:
    """The page. `svgs` has the drawn plots by name, and a plot that it lacks is left out."""
    groups = [
        (name, group, counts) for name, split in manifest.splits.items() for group, counts in split.groups.items()
    ]
    config = yaml.safe_dump(
        _without_unset(manifest.config), sort_keys=False, allow_unicode=True, default_flow_style=None
    )
    template = templates().get_template("report.html.j2")
    page = template.render(
        manifest=manifest,
        plots=plots,
        drawn={name: number for number, name in enumerate(svgs)},
        figures=figures,
        rows_of_files={source.path: source.rows for source in manifest.sources}.values(),  # Groups may share a file.
        drifts=drifts,
        rules=by_rule(jobs),
        steps=[step for step in _CUT_FLOW_STEPS if any(step in flow for flow in manifest.cut_flow.values())],
        groups=groups,
        measure=manifest.config.get("measure"),
        shard_groups=islice(((shard, group) for shard in manifest.shards for group in shard.groups), _MOST_ROWS),
        config=config,
        most_characters=_MOST_CONFIG_CHARACTERS,
        most_rows=_MOST_ROWS,
    )
    # A template copies its text again and again, so the plots, which are most of the page, go in afterwards.
    drawn = [(file_name(name), svg) for name, svg in svgs.items()]
    return re.sub(r"<!--plot (\d+)-->", lambda place: _figure(*drawn[int(place[1])]), as_ascii(page))


def _figure(file_name: str, svg: str) -> str:
    """A plot as a part of the page, and a link that holds its whole file."""
    element = svg[svg.index("<svg") :].replace("<svg", '<svg role="img"', 1)
    element = re.sub(r'<g id="[^"]*"', "<g", element)  # All plots have these ids in common.
    address = "data:image/svg+xml," + quote(svg, safe=" =:/;,()'")
    return f'{element}<figcaption><a download="{escape(file_name)}" href="{address}">Download</a></figcaption>'


def _without_unset(settings: object) -> object:
    """The settings without those that are None, and without the sections that this leaves empty."""
    if not isinstance(settings, dict):
        return settings
    cleaned = {key: _without_unset(value) for key, value in settings.items()}
    return {key: value for key, value in cleaned.items() if value not in (None, {})}
