"""`report.html`, and the way back from it to its plots."""

import re

import yaml

from shardmix.model.versions import Json
from shardmix.report import plots, templates
from shardmix.report.drift import Drift

_MOST_ROWS = 1000


def render(manifest: Json, origins: Json, drifts: dict[str, dict[str, Drift]], jobs: list[Json]) -> str:
    splits = manifest["splits"]
    charts = {
        name: [
            plots.composition(name, split),
            plots.source_map(name, split, origins),
            plots.sizes(name, split),
            *([plots.drift(name, drifts[name])] if drifts[name] else []),
        ]
        for name, split in splits.items()
        if name in origins["splits"]
    }
    rules = {rule: [job for job in jobs if job["rule"] == rule] for rule in dict.fromkeys(job["rule"] for job in jobs)}
    limit = manifest["config"]["execution"]["memory"]
    return (
        templates()
        .get_template("report.html.j2")
        .render(
            m=manifest,
            charts=charts,
            drifts=drifts,
            rules=rules,
            steps=[
                step
                for step in ("source", "load_range", "where", "group_where", "splits", "resample")
                if any(step in flow for flow in manifest["cut_flow"].values())
            ],
            groups=[(name, *group) for name, split in splits.items() for group in split["groups"].items()][:_MOST_ROWS],
            histograms=list(plots.histograms(manifest["reweight"])) if "reweight" in manifest else [],
            loads=[
                chart
                for rule, own in rules.items()
                if rule in ("mix", "deal", "gather")
                for chart in plots.load(rule, own, limit)
            ],
            config=yaml.safe_dump(
                _given(manifest["config"]), sort_keys=False, allow_unicode=True, default_flow_style=None
            )[:100_000],
            most=_MOST_ROWS,
        )
    )


def _given(value: object) -> object:
    """Settings without those that are off."""
    if not isinstance(value, dict):
        return value
    return {key: kept for key, item in value.items() if (kept := _given(item)) not in (None, {})}


def plots_in(page: str) -> dict[str, str]:
    """The plots of a rendered report by name, each as an SVG file."""
    return {match[1]: match[0] for match in re.finditer(r'<svg [^>]*data-plot="([\w-]+)".*?</svg>', page, re.DOTALL)}
