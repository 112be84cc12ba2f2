"""The head's view of `dedupe`: the units in the order in which their rows win, and the verdict on each."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from shardmix.model import cache_keys
from shardmix.model.duplicates import BITS, Contender, Ranking, Verdict
from shardmix.model.layout import Layout
from shardmix.model.scan_rules import KeptRows, ScanRules, ScanUnit
from shardmix.model.sources import Source
from shardmix.stages.scan.units import GroupRules, narrowed, with_key
from shardmix.storage import packs


@dataclass
class DedupeIndex:
    """Each unit of the scan is here twice, with the rules up to `dedupe` and with those after it."""

    layout: Layout
    folder: Path  # the cache
    before: list[ScanUnit]  # in the order of the ranking
    after: list[ScanUnit]  # likewise. They get their keys from the verdicts.
    ranking: Ranking
    records: dict[str, packs.Cached[Verdict]] = field(default_factory=dict)  # by key, as of the last `load`

    @classmethod
    def of(cls, units: list[ScanUnit], groups: dict[str, GroupRules], layout: Layout, folder: Path) -> "DedupeIndex":
        """Rank the units by arrival. Those of one arrival must be given in the order of groups and files."""
        selections = {name: narrowed(_selection(group.rules), layout) for name, group in groups.items()}
        rests = {name: narrowed(replace(own.rules, conditions={}, dedupe=()), layout) for name, own in groups.items()}
        index, verdict_key = cls(layout, folder, [], [], Ranking([])), ""
        for unit in sorted(units, key=lambda each: each.source.arrival):
            rules, columns = selections[unit.source.group]
            before = replace(unit, rules=replace(rules, rows=unit.rules.rows), columns=columns)
            hashes_key = cache_keys.value_hashes(before, layout)
            index.before.append(replace(before, key=hashes_key))

            rules, columns = rests[unit.source.group]
            rules = replace(rules, rows=unit.rules.rows, splits=unit.rules.splits)
            index.after.append(replace(unit, key="", rules=rules, columns=columns))

            verdict_key = cache_keys.verdict(hashes_key, verdict_key)
            index.ranking.units.append(Contender(hashes_key, verdict_key, unit.stop - unit.start))
        return index

    @property
    def keys(self) -> set[str]:
        """The keys of the cached results that later runs can use."""
        return {key for unit in self.ranking.units for key in (unit.hashes_key, unit.verdict_key)}

    def load(self) -> None:
        self.records = packs.read(self.folder, Verdict)

    def first_missing(self) -> int | None:
        """The place in the ranking of the first unit that had no verdict at the last `load`."""
        missing = (place for place, unit in enumerate(self.ranking.units) if unit.verdict_key not in self.records)
        return next(missing, None)

    def verdicts(self) -> Iterator[tuple[Source, Verdict]]:
        """The verdict on each unit, with the unit's source."""
        for unit, ranked in zip(self.before, self.ranking.units, strict=True):
            yield unit.source, self.records[ranked.verdict_key].result

    def to_scan(self) -> Iterator[ScanUnit]:
        """The units whose scans label the kept rows."""
        for unit, ranked in zip(self.after, self.ranking.units, strict=True):
            yield judged(unit, self.records[ranked.verdict_key], self.layout)


def judged(unit: ScanUnit, verdict: packs.Cached[Verdict], layout: Layout) -> ScanUnit:
    """The unit with the rows that it keeps. Its key rests on those, and not on the files that they were compared to."""
    bits = verdict.array("kept", BITS)
    assert bits
    return with_key(replace(unit, kept=KeptRows(verdict.result.digest, bits)), layout)


def _selection(rules: ScanRules) -> ScanRules:
    return ScanRules(rules.rows, rules.conditions, rules.derive, splits=[], dedupe=rules.dedupe)
