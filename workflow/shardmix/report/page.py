"""`report.html`. It holds copies of the plots, so that it works offline and without the version's other files."""

import re
from collections.abc import Sequence
from itertools import islice

import yaml
from markupsafe import Markup

from shardmix.model.manifest import Manifest
from shardmix.model.receipts import JobReceipt
from shardmix.report import templates
from shardmix.report.drift import Drifts
from shardmix.report.plots import Plots, by_rule

_MOST_ROWS = 1000  # of a table
_MOST_CONFIG_CHARACTERS = 100_000
_CUT_FLOW_STEPS = ("source", "load_range", "where", "group_where", "dedupe", "splits", "resample")


def render(manifest: Manifest, drifts: Drifts, jobs: Sequence[JobReceipt], plots: Plots, svgs: dict[str, str]) -> str:
    """The page. `svgs` has the drawn plots by name, and a plot that it lacks is left out."""
    groups = [
        (name, group, counts) for name, split in manifest.splits.items() for group, counts in split.groups.items()
    ]
    config = yaml.safe_dump(
        _without_unset(manifest.config), sort_keys=False, allow_unicode=True, default_flow_style=None
    )
    template = templates().get_template("report.html.j2")
    return template.render(
        manifest=manifest,
        plots=plots,
        svgs={name: _as_element(svg) for name, svg in svgs.items()},
        drifts=drifts,
        rules=by_rule(jobs),
        steps=[step for step in _CUT_FLOW_STEPS if any(step in flow for flow in manifest.cut_flow.values())],
        groups=groups[:_MOST_ROWS],
        measure=manifest.config.get("measure"),
        shard_groups=islice(((shard, group) for shard in manifest.shards for group in shard.groups), _MOST_ROWS),
        config=config[:_MOST_CONFIG_CHARACTERS],
        most_rows=_MOST_ROWS,
    )


def _as_element(svg: str) -> Markup:
    """An SVG file as a part of a page: without its XML header, and without the ids that all plots have in common."""
    element = svg[svg.index("<svg") :].replace("<svg", '<svg role="img"', 1)
    return Markup(re.sub(r'<g id="[^"]*"', "<g", element))


def _without_unset(settings: object) -> object:
    """The settings without those that are None, and without the sections that this leaves empty."""
    if not isinstance(settings, dict):
        return settings
    cleaned = {key: _without_unset(value) for key, value in settings.items()}
    return {key: value for key, value in cleaned.items() if value not in (None, {})}
