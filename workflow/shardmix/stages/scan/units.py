"""From the config to the rules for each source's rows, and to the units in which those are scanned."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from itertools import pairwise

from shardmix.config.model import ALL_ROWS, Config
from shardmix.model import cache_keys
from shardmix.model.layout import Layout
from shardmix.model.scan_rules import HASH_RANGE, ScanRules, ScanUnit, SplitRule, in_two_splits
from shardmix.model.sources import Source
from shardmix.plan.cuts import Interval, rows_in
from shardmix.stages.catalog.discovery.file_rule import FileRule
from shardmix.stages.scan import reweight

_UNIT_ROWS = 2_000_000  # A longer file is scanned in several units, cut between chunks.
_NO_ROWS = (0, 0)


def interval_of(config: Config, group: str, split: str | None = None) -> Interval:
    """The part of the group's files to use. A split's `load_range` is relative to its group's."""
    low, high = config.groups[group].load_range or config.load_range
    first, last = (config.all_splits[split].load_range if split else None) or ALL_ROWS
    return low + first * (high - low), low + last * (high - low)


@dataclass(frozen=True)
class GroupRules:
    """The rules for all sources of one group. Their ranges of rows are empty, until `units_of` fits them to a file."""

    rules: ScanRules
    columns: list[str]  # the source columns that a scan reads
    load_range: Interval
    split_ranges: dict[str, Interval]

    @classmethod
    def of(cls, config: Config, layout: Layout, group: str) -> "GroupRules":
        splits = _split_rules(config)
        conditions = {"where": config.where, "group_where": config.groups[group].where}
        key = (config.split_key or config.keep_together) if config.splits or config.folds else None
        rules = ScanRules(
            rows=_NO_ROWS,
            conditions={setting: text for setting, text in conditions.items() if text},
            derive=layout.derive[group],
            splits=splits,
            split_key=key,
            # Splits that all go by the key's hash cannot share a key.
            check_keys=bool(key) and len(splits) > 1 and not all(rule.hashes for rule in splits),
            entity_key=config.keep_together,
            stratify=config.stratify,
            weights=reweight.outline(config),
            measure=config.measure,
            dedupe=tuple(config.dedupe or ()),
        )
        rules, columns = narrowed(rules, layout) if rules.needs_scan else (rules, [])
        split_ranges = {name: interval_of(config, group, name) for name in config.all_splits}
        return cls(rules, columns, interval_of(config, group), split_ranges)

    def units_of(self, source: Source, layout: Layout, file_rules: dict[str, FileRule]) -> list[ScanUnit]:
        """The source's units. If it needs no scan there is one, without a key.

        `file_rules` has an entry for each split that names its files.
        """
        rules = self._for_source(source, file_rules)
        if not rules.needs_scan:
            _refuse_overlap(source, rules)
            return [ScanUnit("", source, *rules.rows, rules, self.columns)]
        # Rows outside the load_range show whether it cuts through an entity.
        start, stop = (0, source.footer.rows) if rules.entity_key else rules.rows
        cuts = [start]
        for edge in source.footer.edges:
            if cuts[-1] + _UNIT_ROWS <= edge < stop:
                cuts.append(edge)
        bounds = [(first, last) for first, last in pairwise([*cuts, stop]) if first < last]
        return [with_key(ScanUnit("", source, first, last, rules, self.columns), layout) for first, last in bounds]

    def _for_source(self, source: Source, file_rules: dict[str, FileRule]) -> ScanRules:
        rows = source.footer.rows
        ranged = tuple(
            rule.name
            for rule in self.rules.splits
            if rule.rows and (rule.name not in file_rules or file_rules[rule.name].matches(source))
        )
        if (rows, ranged) not in self._fitted:
            splits = [
                replace(rule, rows=rows_in(rows, self.split_ranges[rule.name])) if rule.name in ranged else rule
                for rule in self.rules.splits
            ]
            self._fitted[rows, ranged] = replace(self.rules, rows=rows_in(rows, self.load_range), splits=splits)
        return self._fitted[rows, ranged]

    @cached_property
    def _fitted(self) -> dict[tuple[int, tuple[str, ...]], ScanRules]:
        """Files share their rules if they have the same length, and give ranges to the same splits."""
        return {}


def narrowed(rules: ScanRules, layout: Layout, further: Sequence[str] = ()) -> tuple[ScanRules, list[str]]:
    """The rules without the derived columns that they do not need, and the source columns that they read.

    The columns in `further` count as needed too.
    """
    texts, names = rules.looks_at()
    names += [*rules.dedupe, *further]
    used = rules.columns_for(texts, names)
    columns = [name for name in layout.inputs.names if name in used]
    return replace(rules, derive=rules.derived_for(texts, names)), columns


def with_key(unit: ScanUnit, layout: Layout) -> ScanUnit:
    return replace(unit, key=cache_keys.scan(unit, layout))


def _split_rules(config: Config) -> list[SplitRule]:
    """Splits by fraction take consecutive ranges of the hashes, in the order of the config."""
    rules, taken = [], Fraction(0)
    for name, split in config.all_splits.items():
        hashes = None
        if split.fraction:
            hashes = int(taken * HASH_RANGE), int((taken + split.fraction) * HASH_RANGE)
            taken += split.fraction
        rule = SplitRule(
            name,
            hashes,
            split.where,
            rows=None if split.fraction or split.where else _NO_ROWS,
            stratified=bool(config.stratify) and config.shuffle_of(split) == "global",
            resampled=config.resamples and not split.natural,
        )
        rules.append(rule)
    return rules


def _refuse_overlap(source: Source, rules: ScanRules) -> None:
    """Refuse splits whose ranges of rows overlap. Where there is a scan, it finds that itself."""
    ranges = sorted((*rule.rows, rule.name) for rule in rules.splits if rule.rows and rule.rows[0] < rule.rows[1])
    for (_, stop, first), (start, _, second) in pairwise(ranges):
        if start < stop:
            raise in_two_splits(source, start, first, second)
