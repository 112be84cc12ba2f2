"""The jobs of a deep check that work through shares of the hashes. The first compares the rows as multisets."""

from collections import Counter

import numpy as np

from shardmix.model.jobs import JobContext
from shardmix.plan.keyed import Ints
from shardmix.stages.verify import duplicates, entities, split_keys, strata
from shardmix.stages.verify.findings import Faults, GroupCount, RowFindings, ShardCount, ShardPlace, SourcePlace
from shardmix.stages.verify.matching import Matches
from shardmix.stages.verify.measures import ShardMeasures
from shardmix.stages.verify.sorted_files import Mask, Writer, shard_of
from shardmix.stages.verify.work import CompareWork, CopyWork, EntityWork, KeyWork, StrataWork
from shardmix.storage.records import save


def compare(work: CompareWork | CopyWork | KeyWork | EntityWork | StrataWork, context: JobContext) -> None:
    match work:
        case CompareWork():
            _compare_rows(work, context)
        case CopyWork():
            duplicates.find(work, context)
        case KeyWork():
            split_keys.check(work, context)
        case EntityWork():
            entities.check(work, context)
        case StrataWork():
            strata.check(work, context)


def _compare_rows(work: CompareWork, context: JobContext) -> None:
    comparison = _Comparison(work)
    for share in work.shares:
        if share:
            comparison.add(Matches.of(share.read()))
        context.advance()
    save(work.findings, comparison.finish())


class _Comparison:
    """What one job has found in its shares so far."""

    def __init__(self, work: CompareWork) -> None:
        self._work = work
        self._lost: Faults[SourcePlace] = Faults.none()
        self._surplus: Faults[ShardPlace] = Faults.none()
        self._composition: Counter[tuple[int, int]] = Counter()  # rows by shard and group
        self._untraced: Counter[int] = Counter()  # rows by shard whose values tell no one entity or stratum
        self._untraced_in_group: Counter[int] = Counter()  # the same for the strata within the groups
        self._measures = ShardMeasures()
        self._labelled = Writer(work.folder)
        self._written_in_bins = np.zeros(len(work.bins.rows) if work.bins else 0, np.int64)
        # The limits of each allowance. The last entry is for EXACTLY_ONCE, which is -1.
        least, most = (work.bins.least.tolist(), work.bins.most.tolist()) if work.bins else ([], [])
        self._least = np.array([*(allowance.least for allowance in work.allowances), *least, 1])
        self._most = np.array([*(allowance.most for allowance in work.allowances), *most, 1])

    def add(self, matches: Matches) -> None:
        self._count_copies(matches)
        groups = np.array(self._work.groups, np.int32)[matches.records["origin"].clip(0)]
        self._composition.update(_composition(matches, groups))
        if self._work.bins:
            allowances = matches.records["allowance"]
            known = matches.match[matches.stored & matches.traced(allowances)]
            self._written_in_bins += self._work.bins.count(allowances[matches.source[known]])
        if self._work.measured:
            self._measures.add(matches, groups)
        if self._work.labels is None:
            return
        traced = matches.traced(matches.records["label"])
        self._untraced.update(_by_shard(matches, ~traced))
        if self._work.labels == "entities":
            self._labelled.add(entities.members(matches, traced))
            return
        self._labelled.add(strata.tallies(matches, traced, None))
        traced &= matches.traced(groups)
        self._untraced_in_group.update(_by_shard(matches, ~traced))
        self._labelled.add(strata.tallies(matches, traced, groups))

    def _count_copies(self, matches: Matches) -> None:
        """Count the rows that the shards have less often, or more often, than the sources' allowances say."""
        records, stored, least, most = matches.records, matches.stored, self._least, self._most
        copies = matches.total(stored)

        lost = (matches.total(least[records["allowance"]] * ~stored) - copies).clip(0)
        if lost.any():
            first = records[(~stored & (lost > 0)[matches.match]).argmax()]
            self._lost.add(lost.sum(), SourcePlace(int(first["origin"]), int(first["row"])))

        surplus = (copies - matches.total(most[records["allowance"]] * ~stored)).clip(0)
        if surplus.any():
            first = records[(stored & (surplus > 0)[matches.match]).argmax()]
            self._surplus.add(surplus.sum(), ShardPlace(shard_of(int(first["origin"])), int(first["row"])))

    def finish(self) -> RowFindings:
        return RowFindings(
            lost=self._lost,
            surplus=self._surplus,
            composition=[GroupCount(shard, group, rows) for (shard, group), rows in self._composition.items()],
            measures=self._measures.bounds(),
            untraced=[ShardCount(shard, rows) for shard, rows in self._untraced.items()],
            untraced_in_group=[ShardCount(shard, rows) for shard, rows in self._untraced_in_group.items()],
            label_files=self._labelled.close(),
            written_in_bins=self._written_in_bins.tolist(),
        )


def _composition(matches: Matches, groups: Ints) -> dict[tuple[int, int], int]:
    """The rows of each (shard, group), where a row's values tell its group."""
    known = matches.stored & matches.traced(groups)
    shards = shard_of(matches.records["origin"][known]).astype(np.int64)
    width = int(groups.max()) + 1
    pairs, counts = np.unique(shards * width + groups[matches.source[matches.match[known]]], return_counts=True)
    return {divmod(pair, width): rows for pair, rows in zip(pairs.tolist(), counts.tolist(), strict=True)}


def _by_shard(matches: Matches, chosen: Mask) -> dict[int, int]:
    shards, counts = np.unique(shard_of(matches.records["origin"][chosen & matches.stored]), return_counts=True)
    return dict(zip(shards.tolist(), counts.tolist(), strict=True))
