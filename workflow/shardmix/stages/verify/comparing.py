"""The jobs of a deep check that work through shares of the hashes. The first compares the rows as multisets."""

from collections import Counter

import numpy as np

from shardmix.model.jobs import JobContext
from shardmix.plan.keyed import Ints
from shardmix.stages.verify import entities, split_keys, strata
from shardmix.stages.verify.matching import Matches
from shardmix.stages.verify.records import Mask, Writer
from shardmix.stages.verify.work import CompareWork, EntityWork, Faults, KeyWork, StrataWork


def compare(work: CompareWork | KeyWork | EntityWork | StrataWork, context: JobContext) -> None:
    match work:
        case CompareWork():
            _compare_rows(work, context)
        case KeyWork():
            split_keys.check(work, context)
        case EntityWork():
            entities.check(work, context)
        case StrataWork():
            strata.check(work, context)


def _compare_rows(work: CompareWork, context: JobContext) -> None:
    comparison = _Comparison(work)
    for share in work.shares.of("rows"):
        if share:
            comparison.add(Matches.of(share.read()))
        context.advance()
    comparison.report()


class _Comparison:
    def __init__(self, work: CompareWork) -> None:
        self._work = work
        self._lost, self._surplus = Faults(), Faults()
        self._composition: Counter[tuple[int, int]] = Counter()  # rows by shard and group
        self._untraced: Counter[int] = Counter()  # rows by shard whose values tell no one entity or stratum
        self._untraced_in_group: Counter[int] = Counter()  # the same for the strata within the groups
        self._labelled = Writer(work.shares.folder)

    def add(self, matches: Matches) -> None:
        self._count_copies(matches)
        groups = np.array(self._work.groups, np.int32)[matches.records["origin"].clip(0)]
        self._composition.update(_composition(matches, groups))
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
        records, stored = matches.records, matches.stored
        # Kind -1 is a row that a range of the plan puts in a shard, where it must be once.
        least = np.array([*(allowance.least for allowance in self._work.allowances), 1])
        most = np.array([*(allowance.most for allowance in self._work.allowances), 1])
        copies = matches.total(stored)
        lost = matches.total(least[records["kind"]] * ~stored) - copies
        surplus = copies - matches.total(most[records["kind"]] * ~stored)
        for faults, excess, side in ((self._lost, lost, ~stored), (self._surplus, surplus, stored)):
            if len(wrong := np.flatnonzero(side & (excess > 0)[matches.match])):
                faults.add(excess.clip(0).sum(), origin=records["origin"][wrong[0]], row=records["row"][wrong[0]])

    def report(self) -> None:
        labels = self._work.labels
        found = {
            "files": {labels: self._labelled.close()} if labels else {},
            "lost": vars(self._lost),
            "surplus": vars(self._surplus),
            "groups": [[*pair, rows] for pair, rows in self._composition.items()],
            "untraced": list(self._untraced.items()),
            "untraced_in_group": list(self._untraced_in_group.items()),
        }
        self._work.shares.report("compare", found)


def _composition(matches: Matches, groups: Ints) -> dict[tuple[int, int], int]:
    """The rows of each (shard, group), where a row's values tell its group."""
    known = matches.stored & matches.traced(groups)
    shards = ~matches.records["origin"][known].astype(np.int64)
    width = int(groups.max()) + 1
    pairs, counts = np.unique(shards * width + groups[matches.source[matches.match[known]]], return_counts=True)
    return {divmod(pair, width): rows for pair, rows in zip(pairs.tolist(), counts.tolist(), strict=True)}


def _by_shard(matches: Matches, chosen: Mask) -> dict[int, int]:
    shards, counts = np.unique(~matches.records["origin"][chosen & matches.stored], return_counts=True)
    return dict(zip(shards.tolist(), counts.tolist(), strict=True))
