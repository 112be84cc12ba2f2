"""The work of making sure that no two groups select the same row of a file that they share."""

from dataclasses import dataclass

from shardmix.model.jobs import Work
from shardmix.model.layout import Layout
from shardmix.model.scan_rules import ScanUnit
from shardmix.units import count


@dataclass(frozen=True)
class SharedRows:
    """Some rows of a file that is in several groups."""

    key: str  # under which a passed check is cached
    units: list[ScanUnit]  # one for each group, all with the same rows. Their rules only select.


@dataclass
class OverlapWork(Work):
    rule = "scan"
    layout: Layout
    shared: list[SharedRows]

    def describe(self) -> str:
        rows = sum(each.units[0].stop - each.units[0].start for each in self.shared)
        return f"check that no two groups select the same of {count(rows, 'row')}"
