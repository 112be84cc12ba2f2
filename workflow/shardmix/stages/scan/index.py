"""Which rows the sources offer to each split: from their footers alone, or from scans where the config needs them."""

from collections import Counter
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from itertools import pairwise

from shardmix.config.model import ALL_ROWS, Config
from shardmix.errors import InputError
from shardmix.model import cache_keys
from shardmix.model.layout import Layout, Weights
from shardmix.model.scan_results import CELL, Cell, ScanResult
from shardmix.model.scan_rules import HASH_RANGE, ScanRules, ScanUnit, SplitRule, in_two_splits
from shardmix.model.sources import Source
from shardmix.plan.cuts import Interval, rows_in
from shardmix.stages.catalog.discovery.file_rule import FileRule
from shardmix.stages.scan import reweight
from shardmix.storage import packs
from shardmix.storage.packs import SCANS
from shardmix.storage.workspace import Workspace

_UNIT_ROWS = 2_000_000  # a longer file is scanned in several units, cut between chunks


def interval_of(config: Config, group: str, split: str | None = None) -> Interval:
    """The part of the group's files to use. A split's `load_range` is relative to its group's."""
    low, high = config.groups[group].load_range or config.load_range
    first, last = (config.all_splits[split].load_range if split else None) or ALL_ROWS
    return low + first * (high - low), low + last * (high - low)


class ScanIndex:
    def __init__(
        self, config: Config, layout: Layout, sources: list[Source], workspace: Workspace, whole: bool = True
    ) -> None:
        """`whole` is False where `sources` are only some of the config's."""
        self.config, self.layout = config, layout
        self.folder = workspace.cache(SCANS)
        self._splits = config.all_splits
        self._files = {name: FileRule(split.files) for name, split in self._splits.items() if split.files}
        self._intervals = {(g, s): interval_of(config, g, s) for g in config.groups for s in (None, *self._splits)}
        self._templates = {group: self._template(group) for group in config.groups}
        self.units = [unit for source in sources for unit in self._units(source)]
        self.measured = self.units  # those that the histograms come from, before any resampling
        self.records: dict[str, packs.Cached[ScanResult]] = {}
        for name, rule in self._files.items():
            if whole and not any(map(rule.matches, sources)):
                raise InputError(f"splits.{name}.files matches none of the sources, such as {sources[0].path}.")

    @property
    def columns(self) -> list[str]:
        """The source columns that scans read."""
        return list(dict.fromkeys(name for _, columns in self._templates.values() for name in columns))

    @property
    def is_revised(self) -> bool:
        """Whether a corrected reader or expression takes part in choosing rows."""
        texts = (
            text
            for rules, _ in self._templates.values()
            if rules.needs_scan
            for text in (*rules.looks_at()[0], *rules.derive.values())
        )
        return not self.layout.revised.isdisjoint(texts) or any(
            u.columns and u.source.footer.revision for u in self.units
        )

    def load(self) -> None:
        """Read the results that are in the cache."""
        if any(unit.key for unit in self.units):
            self.records = packs.read(self.folder, ScanResult)

    def missing(self) -> list[ScanUnit]:
        """The units that need a scan, and had no result at the last `load`."""
        return [unit for unit in self.units if unit.key and unit.key not in self.records]

    def cells(self, generation: int | None = None) -> dict[str, Counter[tuple[int, ...]]]:
        """Rows by group and by (split, class, bin)."""
        counts: dict[str, Counter[tuple[int, ...]]] = {group: Counter() for group in self.config.groups}
        for unit in self.measured:
            if generation in (None, unit.source.generation):
                counts[unit.source.group].update({cell[:3]: cell.rows for cell in self.histogram(unit)})
        return counts

    def histogram(self, unit: ScanUnit) -> list[Cell]:
        """The filled cells of `reweight` among a scanned unit's rows."""
        cached = self.records[unit.key]
        stored = cached.array("histogram", CELL)
        return list(map(Cell._make, stored.load().tolist())) if stored else cached.result.cells

    @cached_property
    def weights(self) -> Weights | None:
        """Needs the first scan. The first generation alone decides, so appending changes no weight."""
        return reweight.fit(self.config, self.cells(0)) if self.config.reweight else None

    def resample(self) -> None:
        """Replace the units with ones that also draw rows by their weights."""
        self.units = [
            self._keyed(replace(unit, rules=replace(unit.rules, weights=self.weights, seed=self.config.seed)))
            for unit in self.measured
        ]

    def _template(self, group: str) -> tuple[ScanRules, list[str]]:
        config, rules, before = self.config, [], Fraction(0)
        for name, split in self._splits.items():
            rule = SplitRule(name, where=split.where, rows=None if split.fraction or split.where else (0, 0))
            if split.fraction:
                rule = replace(rule, hashes=(int(before * HASH_RANGE), int((before + split.fraction) * HASH_RANGE)))
                before += split.fraction
            stratified = bool(config.stratify) and config.shuffle_of(split) == "global"
            rules.append(replace(rule, stratified=stratified, resampled=config.resamples and not split.natural))
        conditions = {"where": config.where, "group_where": config.groups[group].where}
        key = (config.split_key or config.keep_together) if config.splits or config.folds else None
        template = ScanRules(
            (0, 0),
            {setting: text for setting, text in conditions.items() if text},
            self.layout.derive[group],
            rules,
            split_key=key,
            check_keys=bool(key) and len(rules) > 1 and not all(rule.hashes for rule in rules),
            entity_key=config.keep_together,
            stratify=config.stratify,
            weights=reweight.outline(config),
        )
        if not template.needs_scan:
            return template, []
        used = template.columns_for(*template.looks_at())
        template = replace(template, derive=template.derived_for(*template.looks_at()))
        return template, [name for name in self.layout.inputs.names if name in used]

    def _units(self, source: Source) -> list[ScanUnit]:
        template, columns = self._templates[source.group]
        rows = source.footer.rows
        splits = []
        for rule in template.splits:
            named = rule.name not in self._files or self._files[rule.name].matches(source)
            bounds = rows_in(rows, self._intervals[source.group, rule.name])
            splits.append(replace(rule, rows=bounds) if rule.rows and named else rule)
        rules = replace(template, rows=rows_in(rows, self._intervals[source.group, None]), splits=splits)
        if not rules.needs_scan:
            ranges = sorted((*rule.rows, rule.name) for rule in splits if rule.rows and rule.rows[0] < rule.rows[1])
            for (_, stop, first), (start, _, second) in pairwise(ranges):
                if start < stop:
                    raise in_two_splits(source, start, first, second)
            return [ScanUnit("", source, *rules.rows, rules, columns)]
        # Rows outside the load_range show whether it cuts through an entity.
        start, stop = (0, rows) if rules.entity_key else rules.rows
        cuts = [start]
        for edge in source.footer.edges:
            if cuts[-1] + _UNIT_ROWS <= edge < stop:
                cuts.append(edge)
        return [self._keyed(ScanUnit("", source, a, b, rules, columns)) for a, b in pairwise([*cuts, stop]) if a < b]

    def _keyed(self, unit: ScanUnit) -> ScanUnit:
        return replace(unit, key=cache_keys.scan(unit, self.layout))

    def flow(self, sources: list[Source]) -> dict[str, dict[str, int]]:
        """For each group, the rows that are left after each step."""
        flows = {group: Counter({"source": 0}) for group in self.config.groups}
        for source in sources:
            flows[source.group]["source"] += source.footer.rows
        for unit in self.units:
            in_splits = sum(rule.rows[1] - rule.rows[0] for rule in unit.rules.splits if rule.rows)
            plain = {"load_range": unit.stop - unit.start, "splits": in_splits}
            flows[unit.source.group].update(self.records[unit.key].result.flow if unit.key else plain)
        return {group: dict(flow) for group, flow in flows.items()}
