"""Planning the jobs of a deep check that hash the rows of the sources and the shards."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path

from shardmix.config.model import Config
from shardmix.errors import ShardmixError
from shardmix.model.jobs import Job, Work
from shardmix.model.layout import Layout
from shardmix.model.manifest import Manifest
from shardmix.model.overlaps import SharedRows
from shardmix.model.plan_file import PLAN_FILE, PlanFile
from shardmix.model.versions import PublishedVersion
from shardmix.stages.catalog.schema.layout import build_layout
from shardmix.stages.catalog.schema.published_schema import with_published_types
from shardmix.stages.scan.index import ScanIndex
from shardmix.stages.schedule import per_file
from shardmix.stages.schedule.site import JobSizing
from shardmix.stages.verify.findings import Findings, HashFindings
from shardmix.stages.verify.originals import Original
from shardmix.stages.verify.share_jobs import labels_of
from shardmix.stages.verify.upsampled import BinAllowances
from shardmix.stages.verify.work import Allowance, HashWork, Item, PlannedRange, ShardRows, SourceRows
from shardmix.storage.workspace import Workspace
from shardmix.units import MB

_ITEMS_PER_JOB = 10  # Large files are cut this finely, so that the jobs come out equal.
_COST_PER_BYTE = 4  # of a stored file
_HELD_BYTES = 400 * MB  # by one job


def allowances_of(config: Config, manifest: Manifest) -> list[Allowance]:
    """How often the shards must have each row, for each group in each split."""
    allowances = []
    for name, split in manifest.splits.items():
        resized = (config.weighted or config.has_total) and not config.all_splits[name].natural
        for group, counts in split.groups.items():
            if counts.largest_repeat is not None:  # A row that has a bin is under the allowance of that bin instead.
                allowances.append(Allowance(name, group, least=0, most=0))
            elif resized or config.grows:
                least, rest = divmod(counts.rows, max(1, counts.available))
                allowances.append(Allowance(name, group, least, most=least + 1 if rest else least))
            else:
                allowances.append(Allowance(name, group, least=1, most=1))
    return allowances


@dataclass(frozen=True)
class _Ranges:
    """The ranges of source rows that the plan puts in each shard, for the splits in which every shard has them."""

    by_split: dict[str, dict[tuple[str, str], list[PlannedRange]]]  # and then by a source's group and planned path

    @classmethod
    def of(cls, version: PublishedVersion) -> "_Ranges":
        plan = PlanFile.of_version(version.path)
        if plan is None or len(plan.iterations) != len(version.shards):
            raise ShardmixError(f"{version.path / PLAN_FILE} is missing or damaged. Run again to restore it.")
        without = {iteration.split for iteration in plan.iterations if iteration.ranges is None}
        reweight = version.manifest.reweight
        without |= {entry.split for entry in reweight.upsampled} if reweight else set()  # Those are checked by bin.
        ranges = cls({split: defaultdict(list) for split in version.manifest.splits if split not in without})
        for shard, iteration in enumerate(plan.iterations):
            if iteration.split in ranges.by_split:
                for part in iteration.ranges or ():
                    own = ranges.by_split[iteration.split][part.group, part.path]
                    own.append(PlannedRange(shard, part.start, part.stop))
        return ranges

    def of_source(self, original: Original) -> dict[str, list[PlannedRange]]:
        name = original.source.group, original.planned_path
        return {split: by_source[name] for split, by_source in self.by_split.items()}


@dataclass(frozen=True)
class HashJobs:
    config: Config
    version: PublishedVersion
    workspace: Workspace
    originals: list[Original]
    findings: Findings
    sizing: JobSizing

    def plan(self, copies: list[Path] | None) -> list[Job[Work]]:
        """`copies` lists the rows that `dedupe` drops. With None, the jobs hash only what it takes to find those."""
        sources = [each.source for each in self.originals]
        layout = build_layout(self.config, sources, self.version.manifest.column_names)
        layout = with_published_types(layout, self.version)
        scans = ScanIndex.of(self.config, layout, sources, self.workspace)
        layout = self._apply_published_weights(scans, layout)
        ranges = _Ranges.of(self.version)
        items: list[Item] = [*self._source_rows(scans, ranges)]
        items += [*self._shard_rows(ranges), *scans.shared] if copies is not None else ()
        allowances, labels = allowances_of(self.config, self.version.manifest), labels_of(self.config)
        bins = BinAllowances.of(self.config, self.version.manifest, first=len(allowances))

        def work(some: list[Item]) -> HashWork:
            findings = self.findings.expect(HashFindings)
            path, folder, measured = self.version.path, self.findings.folder, bool(self.config.measure)
            return HashWork(path, layout, allowances, some, folder, labels, measured, findings, copies, bins)

        return per_file.pack(items, [_cost(item) for item in items], work, _HELD_BYTES, self.sizing)

    def _apply_published_weights(self, scans: ScanIndex, layout: Layout) -> Layout:
        """Give `scans` the manifest's weights. Gives the layout, which has them too if they are written as a column."""
        published = self.version.manifest.reweight
        if not published or self.config.upsamples:
            return layout
        scans.published_weights = published
        if self.config.resamples:
            scans.resample()
            return layout
        return replace(layout, weights=scans.weights)

    def _source_rows(self, scans: ScanIndex, ranges: _Ranges) -> Iterator[SourceRows]:
        """The sources, cut at the edges of their chunks into items of about equal size."""
        most_jobs = self.sizing.job_count(cost=1e18, items=10**6)  # as many as there would be for endless work
        item_bytes = sum(each.source.size for each in self.originals) / most_jobs / _ITEMS_PER_JOB
        units = {unit.source.identity: unit for unit in scans.units}
        ranked = sorted((each.source for each in self.originals), key=lambda source: source.arrival)
        firsts = accumulate((source.footer.rows for source in ranked), initial=0)
        ranks = {source.identity: first for source, first in zip(ranked, firsts, strict=False)}
        for number, original in enumerate(self.originals):
            source = original.source
            if (unit := units.get(source.identity)) is None:
                continue
            edges, own_ranges = source.footer.edges, ranges.of_source(original)
            step = max(1, int(len(edges) * item_bytes / source.size))
            for start, stop in pairwise([*edges[:-1:step], edges[-1]]):
                yield SourceRows(
                    number, source, start, stop, unit.rules, unit.columns, own_ranges, ranks[source.identity]
                )

    def _shard_rows(self, ranges: _Ranges) -> Iterator[ShardRows]:
        splits = list(self.config.all_splits)
        names = [name for name, split in self.version.manifest.splits.items() for _ in split.shards]
        for number, (name, entry) in enumerate(zip(names, self.version.shards, strict=True)):
            yield ShardRows(number, entry, splits.index(name), by_range=name in ranges.by_split)


def _cost(item: Item) -> float:
    if isinstance(item, ShardRows):
        return _COST_PER_BYTE * item.entry.bytes
    if isinstance(item, SharedRows):
        return sum(16 * (unit.stop - unit.start) for unit in item.units)
    return _COST_PER_BYTE * item.source.size * (item.stop - item.start) / item.source.footer.rows
