"""`report.html`. It holds copies of the plots, so that it works offline and without the version's other files."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from urllib.parse import quote

import yaml
from markupsafe import Markup

from shardmix.model.manifest import Manifest
from shardmix.model.receipts import JobReceipt
from shardmix.report import templates
from shardmix.report.class_figures import SplitFigures
from shardmix.report.drift import Drifts
from shardmix.report.plots import Plots
from shardmix.report.run_plots import by_rule

_MOST_ROWS = 1000  # of a table
_MOST_CONFIG_CHARACTERS = 100_000
_CUT_FLOW_STEPS = ("source", "load_range", "where", "group_where", "dedupe", "splits", "resample", "upsample")


@dataclass(frozen=True)
class _Drawn:
    """A plot's file, in the two forms in which the page holds it. They are made only when the page gets there."""

    file_name: str
    svg: str

    @property
    def element(self) -> Markup:
        """Without the file's XML header, and without the ids that all plots have in common."""
        element = self.svg[self.svg.index("<svg") :].replace("<svg", '<svg role="img"', 1)
        return Markup(re.sub(r'<g id="[^"]*"', "<g", element))

    @property
    def link(self) -> Markup:
        """An address that holds the whole file. It has no character that could end an attribute or start a tag."""
        return Markup("data:image/svg+xml," + quote(self.svg, safe=" =:/;,()'"))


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
    pieces = template.generate(
        manifest=manifest,
        plots=plots,
        drawn={name: _Drawn(file_name(name), svg) for name, svg in svgs.items()},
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
    # One emoji would make Python keep the whole page at four bytes a letter.
    return "".join(piece.encode("ascii", "xmlcharrefreplace").decode() for piece in pieces)


def _without_unset(settings: object) -> object:
    """The settings without those that are None, and without the sections that this leaves empty."""
    if not isinstance(settings, dict):
        return settings
    cleaned = {key: _without_unset(value) for key, value in settings.items()}
    return {key: value for key, value in cleaned.items() if value not in (None, {})}
