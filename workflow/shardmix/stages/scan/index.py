"""The head's view of the scans: the units of all sources, their cached results, and what follows from those."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np

from shardmix.config.model import Config
from shardmix.errors import InputError
from shardmix.model.layout import Layout, Weights
from shardmix.model.manifest import ReweightEntry
from shardmix.model.overlaps import SharedRows
from shardmix.model.scan_results import CELL, LabelCount, ScanResult
from shardmix.model.scan_rules import ScanUnit
from shardmix.model.sources import Source
from shardmix.stages.catalog.discovery.file_rule import FileRule
from shardmix.stages.scan import reweight
from shardmix.stages.scan.dedupe.index import DedupeIndex
from shardmix.stages.scan.histograms import GroupCells, merged
from shardmix.stages.scan.units import GroupRules, with_key
from shardmix.stages.scan.upsampling import Upsampling
from shardmix.storage import packs
from shardmix.storage.workspace import Workspace


@dataclass
class ScanIndex:
    config: Config
    layout: Layout
    folder: Path  # the cache
    groups: dict[str, GroupRules]
    file_rules: dict[str, FileRule]  # of the splits that name their files
    units: list[ScanUnit]
    measured: list[ScanUnit]  # the units that the histograms come from. They differ after `resample` or `upsample`.
    records: dict[str, packs.Cached[ScanResult]] = field(default_factory=dict)  # by key, as of the last `load`
    dedupe: DedupeIndex | None = None
    upsampling: Upsampling | None = None  # set by `upsample`
    published_weights: ReweightEntry | None = None  # If set, these are used whatever the histograms are now.

    @classmethod
    def of(cls, config: Config, layout: Layout, sources: list[Source], workspace: Workspace) -> "ScanIndex":
        """The index of these sources, with no result loaded yet."""
        groups = {group: GroupRules.of(config, layout, group) for group in config.groups}
        file_rules = {name: FileRule(split.files) for name, split in config.all_splits.items() if split.files}
        units = [unit for source in sources for unit in groups[source.group].units_of(source, layout, file_rules)]
        dedupe = DedupeIndex.of(units, groups, layout, workspace.cache(packs.DEDUPE)) if config.dedupe else None
        return cls(config, layout, workspace.cache(packs.SCANS), groups, file_rules, units, units, dedupe=dedupe)

    def refuse_unmatched_splits(self, sources: list[Source]) -> None:
        for name, rule in self.file_rules.items():
            if not any(map(rule.matches, sources)):
                raise InputError(f"splits.{name}.files matches none of the sources, such as {sources[0].path}.")

    @property
    def columns(self) -> list[str]:
        """The source columns that scans read."""
        return list(dict.fromkeys(name for group in self.groups.values() for name in group.columns))

    @cached_property
    def shared(self) -> list[SharedRows]:
        """The rows of files that are in several groups."""
        sources = list({unit.source.identity: unit.source for unit in self.measured}.values())
        if len({source.inode for source in sources}) == len(sources):
            return []
        from shardmix.stages.scan import overlaps  # It brings in polars, which the head can mostly do without.

        return list(overlaps.shared_rows(sources, self.groups, self.layout))

    @property
    def is_revised(self) -> bool:
        """Whether a corrected reader or expression takes part in choosing rows."""
        scanned = [group.rules for group in self.groups.values() if group.rules.needs_scan]
        if any(text in self.layout.revised for rules in scanned for text in rules.expressions):
            return True
        return any(self.groups[unit.source.group].columns and unit.source.footer.revision for unit in self.units)

    def leave_out_copies(self) -> None:
        """Once `dedupe` has all its verdicts, replace the units with ones that label only the rows that it keeps."""
        if self.dedupe:
            judged = {(unit.source.identity, unit.start): unit for unit in self.dedupe.to_scan()}
            self.units = self.measured = [judged[unit.source.identity, unit.start] for unit in self.measured]

    def load(self) -> None:
        """Read the results that are in the cache."""
        if any(unit.key for unit in self.units):
            self.records = packs.read(self.folder, ScanResult)

    def missing(self) -> list[ScanUnit]:
        """The units that need a scan, and had no result at the last `load`."""
        return [unit for unit in self.units if unit.key and unit.key not in self.records]

    def histogram(self, unit: ScanUnit) -> np.ndarray:
        """The filled cells of `reweight` among a scanned unit's rows, as a sorted array of CELL."""
        cached = self.records[unit.key]
        stored = cached.array("histogram", CELL)
        return stored.load() if stored else np.array([*map(tuple, cached.result.cells)], CELL)

    def _measured_by_group(self, *, first_generation: bool) -> dict[str, list[ScanUnit]]:
        """Each group's units of the first generation, or else those of all later ones."""
        units: dict[str, list[ScanUnit]] = {group: [] for group in self.config.groups}
        for unit in self.measured:
            if (unit.source.generation == 0) == first_generation:
                units[unit.source.group].append(unit)
        return units

    @cached_property
    def first_cells(self) -> GroupCells:
        """The histogram of each group in the first generation, once the scans are done."""
        return {
            group: merged(map(self.histogram, own))
            for group, own in self._measured_by_group(first_generation=True).items()
        }

    @cached_property
    def weights(self) -> Weights | None:
        """The weights of `reweight`, once the scans are done. Only the first generation decides them."""
        if not self.config.reweight:
            return None
        if self.published_weights and (outline := reweight.outline(self.config)):
            return replace(outline, table=[own.weights for own in self.published_weights.classes.values()])
        if self.upsampling:
            return replace(self.upsampling.weights, table=self.upsampling.mean_copies())
        results = {
            group: [self.records[u.key] for u in own]
            for group, own in self._measured_by_group(first_generation=True).items()
        }
        return reweight.fit(self.config, self.first_cells, results)

    def reweight_entry(self) -> ReweightEntry | None:
        """What the manifest says of `reweight`."""
        if self.weights is None:
            return None
        every = {
            group: merged(chain([self.first_cells[group]], map(self.histogram, later)))
            for group, later in self._measured_by_group(first_generation=False).items()
        }
        entry = reweight.describe(self.config, self.weights, self.first_cells, every)
        if self.published_weights:
            return replace(entry, classes=self.published_weights.classes)
        return replace(entry, upsampled=self.upsampling.entries) if self.upsampling else entry

    def resample(self) -> None:
        """Replace the units with ones that also draw rows by their weights."""
        self.units = [
            with_key(replace(unit, rules=replace(unit.rules, weights=self.weights, seed=self.config.seed)), self.layout)
            for unit in self.measured
        ]

    def upsample(self) -> Upsampling:
        """Replace the units with ones that also give each row its number of copies."""
        outline = reweight.outline(self.config)
        assert outline
        self.upsampling = upsampling = Upsampling.planned(self.config, outline, self.first_cells)
        self.units = [
            with_key(replace(unit, draws=upsampling.draws(unit.source.group, self.histogram(unit))), self.layout)
            for unit in self.measured
        ]
        return upsampling

    def labels_of(self, split: str, group: str) -> list[LabelCount]:
        """The labels that the scanned units of a group have in a split."""
        number = list(self.config.all_splits).index(split)
        results = [self.records[unit.key].result for unit in self.units if unit.source.group == group]
        return [label for result in results for label in result.labels if label.split == number]

    def flow(self, sources: list[Source]) -> dict[str, dict[str, int]]:
        """For each group, the rows that are left after each step."""
        flows = {group: Counter({"source": 0}) for group in self.config.groups}
        for source in sources:
            flows[source.group]["source"] += source.footer.rows
        for source, verdict in self.dedupe.verdicts() if self.dedupe else ():
            flows[source.group].update({"load_range": 0} | verdict.flow)  # The scan counts the load_range.
        for unit in self.units:
            flows[unit.source.group].update(self.records[unit.key].result.flow if unit.key else _plain_flow(unit))
        return {group: dict(flow) for group, flow in flows.items()}


def _plain_flow(unit: ScanUnit) -> dict[str, int]:
    """The flow of a unit that needs no scan."""
    in_splits = sum(rule.rows[1] - rule.rows[0] for rule in unit.rules.splits if rule.rows)
    return {"load_range": unit.stop - unit.start, "splits": in_splits}
