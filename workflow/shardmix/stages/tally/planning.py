"""The tallies that a plan needs, and the jobs for those that are not cached."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import numpy as np

from shardmix.errors import InputError
from shardmix.model import cache_keys
from shardmix.model.jobs import Job, Work
from shardmix.model.layout import Layout
from shardmix.model.scan_rules import ScanRules
from shardmix.model.tallies import Bundle, TallyResult, TallyRules, TallyWork, WrittenRows
from shardmix.plan import streams
from shardmix.stages.scan.units import narrowed
from shardmix.stages.schedule import per_file
from shardmix.stages.schedule.dataset_plan import DatasetPlan
from shardmix.stages.schedule.site import JobSizing
from shardmix.stages.schedule.sizes import FILE_COST, ColumnShare
from shardmix.stages.tally import axes
from shardmix.storage import packs
from shardmix.storage.workspace import Workspace
from shardmix.units import MB

_BUNDLE_ROWS, _BUNDLE_SPANS = 4_000_000, 500
_COST_PER_COUNT = 40  # Counting a row along one axis takes about as long as decoding this many bytes.
_BYTES_PER_CELL = 150
_PUBLISH_BYTES = 220 * MB  # beside the counts
_HELD_BYTES = 150 * MB  # beside the rows that a job has decoded


@dataclass(frozen=True)
class Tallies:
    workspace: Workspace
    layout: Layout
    rules: TallyRules
    bundles: list[Bundle]

    @classmethod
    def of(cls, plan: DatasetPlan, workspace: Workspace) -> "Tallies":
        """There are no bundles unless the config has `reweight` or `histograms`."""
        rules = axes.rules_of(plan.config)
        rules = replace(rules, weights=plan.layout.weights or rules.weights)
        parts = _written_rows(plan, rules) if rules.weights or rules.histograms else []
        bundles = [Bundle(cache_keys.tally(some, rules, plan.layout), some) for some in _in_bundles(parts)]
        return cls(workspace, plan.layout, rules, bundles)

    @property
    def keys(self) -> list[str]:
        return [bundle.key for bundle in self.bundles]

    def jobs(self, sizing: JobSizing) -> list[Job[Work]]:
        _refuse_too_many_cells(self.rules, sizing)
        cached = packs.read(self.workspace.cache(packs.TALLIES), TallyResult) if self.bundles else {}
        if not (missing := [bundle for bundle in self.bundles if bundle.key not in cached]):
            return []
        shares = {part.span.source.group: ColumnShare(part.columns) for bundle in missing for part in bundle.parts}
        counting = _COST_PER_COUNT * len(axes.axes_of(self.rules))
        costs, largest_chunk = [], 0
        for bundle in missing:
            costs.append(float(counting * bundle.rows + FILE_COST * len(bundle.parts)))
            for span in (part.span for part in bundle.parts):
                chunks = shares[span.source.group].chunks(span.source)
                costs[-1] += sum(chunks) * (span.stop - span.start) / span.source.footer.rows
                largest_chunk = max(largest_chunk, *chunks)
        held = _HELD_BYTES + _BYTES_PER_CELL * axes.cells_of(self.rules, axes.axes_of(self.rules))
        work = partial(TallyWork, self.layout, self.rules)
        return per_file.pack(missing, costs, work, 2 * largest_chunk + held, sizing)


def _refuse_too_many_cells(rules: TallyRules, sizing: JobSizing) -> None:
    """The publish job holds all counts at once."""
    cells = axes.cells_of(rules, [axis for axis in axes.axes_of(rules) if axis.kind == "histograms"])
    if (needed := _PUBLISH_BYTES + _BYTES_PER_CELL * cells) > sizing.limit and cells:
        raise InputError(
            f"histograms: the bins of all splits and classes make {cells:,} counts, which do not fit in "
            f"execution.memory. Give fewer columns or bins, or set execution.memory: {-(-needed // MB)}MB."
        )


def _written_rows(plan: DatasetPlan, rules: TallyRules) -> list[WrittenRows]:
    """The pieces of all shards, by span."""
    splits, sections = list(plan.splits), []
    for planned in plan.sections:
        sections.append(planned.section.pieces)
        sections[-1]["shard"] = splits.index(planned.split)
    pieces = streams.joined(sections)
    sections.clear()  # The sort below needs their memory.
    pieces["lap"] = pieces["position"] = 0  # Where in its split a row lands changes no count.
    pieces = pieces[pieces["span"].argsort(kind="stable")]
    numbers, starts = np.unique(pieces["span"], return_index=True)
    needs = {group: _needs(rules, plan.layout, group) for group in plan.config.groups}
    return [
        WrittenRows(plan.spans[number], own, *needs[plan.spans[number].source.group])
        for number, own in zip(numbers.tolist(), np.split(pieces, starts)[1:], strict=True)
    ]


def _needs(rules: TallyRules, layout: Layout, group: str) -> tuple[dict[str, str], list[str]]:
    """The derived columns and the source columns that the tally of a group's rows looks at."""
    as_scan = ScanRules((0, 0), {}, layout.derive[group], [], weights=rules.weights)
    needed, columns = narrowed(as_scan, layout, further=list(rules.histograms))
    return needed.derive, columns


def _in_bundles(parts: list[WrittenRows]) -> Iterator[list[WrittenRows]]:
    """No bundle has two generations, so an append leaves most of the old ones as they are."""
    for _, generation in groupby(parts, lambda part: part.span.source.generation):
        bundle, rows = [], 0
        for part in generation:
            bundle.append(part)
            rows += part.span.stop - part.span.start
            if rows >= _BUNDLE_ROWS or len(bundle) == _BUNDLE_SPANS:
                yield bundle
                bundle, rows = [], 0
        if bundle:
            yield bundle
