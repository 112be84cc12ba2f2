"""Checking the runs of equal `keep_together` keys that the scans found, and turning them into pieces.

This runs in the head, between the scans and the planner, which keeps the pieces of one entity in one shard.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmix import units
from shardmix.errors import InputError
from shardmix.memory import budget
from shardmix.model.scan_results import RUN
from shardmix.model.scan_rules import ScanUnit
from shardmix.plan.streams import PIECE, Pieces, starts_run
from shardmix.stages.scan.index import ScanIndex

_PLANNING_BYTES = 400  # for each run, over all the copies that planning makes


class _Place(NamedTuple):
    """A row of a source, and the unit that scanned it."""

    unit: ScanUnit
    row: int


class EntityRuns:
    """The runs of all units that were added. A run is a stretch of selected rows with one key and one split."""

    def __init__(self, scans: ScanIndex) -> None:
        self._scans = scans
        self._runs: dict[str, list[tuple[ScanUnit, NDArray[Any]]]] = defaultdict(list)
        # By (generation, split, group): for each unit, its piece with all rows of the split, and its runs.
        self._wholes: dict[tuple[int, int, str], list[tuple[Pieces, NDArray[Any]]]] = defaultdict(list)

    @classmethod
    def for_scans(cls, scans: ScanIndex) -> "EntityRuns":
        """Give an empty collection. Refuses scans that have more runs than the head has the memory to plan."""
        count = sum(stored.count for unit in scans.units if (stored := scans.records[unit.key].array("runs", RUN)))
        if (needed := budget.limit_for(count * _PLANNING_BYTES)) > scans.config.execution.memory:
            raise InputError(
                f"keep_together: the sources have {count:,} runs of equal keys, and planning them needs "
                f"execution.memory: {units.setting(needed)}. Sorting the files by the key makes for fewer runs."
            )
        return cls(scans)

    def add(self, unit: ScanUnit, whole: dict[int, Pieces]) -> None:
        """Take in the runs of a unit. `whole` has, by split, the one piece that holds all the split's rows."""
        stored = self._scans.records[unit.key].array("runs", RUN)
        if stored is None:
            return
        found = stored.load()
        # A scan cuts runs at the ends of its batches, so neighbours with one entity and split are joined again.
        firsts = np.flatnonzero(starts_run(found["entity"]) | starts_run(found["split"]))
        runs = found[firsts]
        runs["rows"] = np.add.reduceat(found["rows"], firsts)
        self._runs[unit.source.group].append((unit, runs))
        for split, piece in whole.items():
            self._wholes[unit.source.generation, split, unit.source.group].append((piece, runs))

    def pieces(self, generation: int, split: int, group: str) -> Pieces:
        """A piece for each run."""
        wholes = self._wholes[generation, split, group]
        pieces, filled = np.empty(sum(np.count_nonzero(runs["split"] == split) for _, runs in wholes), PIECE), 0
        for whole, runs in wholes:
            own = runs[runs["split"] == split]
            part = pieces[filled : filled + len(own)]
            part[:] = whole
            part["entity"], part["stop"] = own["entity"], own["rows"].cumsum()
            part["start"] = part["stop"] - own["rows"]
            filled += len(own)
        return pieces

    def check(self) -> None:
        """Refuse an entity that is in two splits, or whose runs lie apart where the shuffle cannot gather them."""
        config = self._scans.config
        # The last entry is the one that NO_SPLIT picks.
        needs_adjacent = np.array(
            [*(config.shuffle_of(split) != "global" for split in config.all_splits.values()), False]
        )
        for group, found in self._runs.items():
            keys, splits = (np.concatenate([runs[name] for _, runs in found]) for name in ("entity", "split"))
            order = keys.argsort(kind="stable")
            again = ~starts_run(keys[order])  # the runs that are not the first of their entity
            if len(divided := order[again & starts_run(splits[order])]):
                raise InputError(
                    f"A split rule or load_range divides the entity {self.name_of(group, int(keys[divided[0]]))}. "
                    "Split by fraction, or by a rule that is the same for all of an entity's rows."
                )
            if len(apart := order[again & (np.diff(order, prepend=0) != 1) & needs_adjacent[splits[order]]]):
                raise InputError(
                    f"The rows of the entity {self.name_of(group, int(keys[apart[0]]))} are not adjacent. "
                    "Use shuffle: global, which gathers them from anywhere, or sort the files by the key."
                )

    def name_of(self, group: str, key: int) -> str:
        """Describe the entity with the hash `key` for a message: its value, and where its first and last runs begin."""
        from shardmix.stages.scan.decisions import value_at

        places = [
            _Place(unit, int(row)) for unit, runs in self._runs[group] for row in runs["row"][runs["entity"] == key]
        ]
        first = places[0]
        name = str(self._scans.config.keep_together)
        value = value_at(first.unit, self._scans.layout, first.row, name)
        shown = [first, places[-1]] if len(places) > 1 else [first]
        return f"{name} = {value} ({' and '.join(f'{unit.source.path}, row {row:,}' for unit, row in shown)})"
