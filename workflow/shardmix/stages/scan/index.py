"""The head's view of the scans: the units of all sources, their cached results, and what follows from those."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from shardmix.config.model import Config
from shardmix.errors import InputError
from shardmix.model.layout import Layout, Weights
from shardmix.model.scan_results import CELL, Cell, ScanResult
from shardmix.model.scan_rules import ScanUnit
from shardmix.model.sources import Source
from shardmix.stages.catalog.discovery.file_rule import FileRule
from shardmix.stages.scan import reweight
from shardmix.stages.scan.dedupe.index import DedupeIndex
from shardmix.stages.scan.units import GroupRules, with_key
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
    measured: list[ScanUnit]  # the units that the histograms come from. They differ only after `resample`.
    records: dict[str, packs.Cached[ScanResult]] = field(default_factory=dict)  # by key, as of the last `load`
    dedupe: DedupeIndex | None = None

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

    def histogram(self, unit: ScanUnit) -> list[Cell]:
        """The filled cells of `reweight` among a scanned unit's rows."""
        cached = self.records[unit.key]
        stored = cached.array("histogram", CELL)
        return list(map(Cell._make, stored.load().tolist())) if stored else cached.result.cells

    def cells(self, generation: int | None = None) -> reweight.Cells:
        """The histogram of each group, over one generation or all."""
        counts: reweight.Cells = {group: Counter() for group in self.config.groups}
        for unit in self.measured:
            if generation in (None, unit.source.generation):
                counts[unit.source.group].update({cell[:3]: cell.rows for cell in self.histogram(unit)})
        return counts

    @cached_property
    def weights(self) -> Weights | None:
        """The weights of `reweight`, once the scans are done. Only the first generation counts, so none changes."""
        return reweight.fit(self.config, self.cells(0)) if self.config.reweight else None

    def resample(self) -> None:
        """Replace the units with ones that also draw rows by their weights."""
        self.units = [
            with_key(replace(unit, rules=replace(unit.rules, weights=self.weights, seed=self.config.seed)), self.layout)
            for unit in self.measured
        ]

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
