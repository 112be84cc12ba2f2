"""Checking that each shard has its share of each stratum, and of each stratum within each group.

A shard's row that is not traced to one stratum may be in any stratum that has such rows. A shard fails only if it
misses its share however these rows are counted.
"""

import numpy as np

from shardmix.model.jobs import JobContext
from shardmix.plan import keyed
from shardmix.plan.keyed import Ints
from shardmix.stages.verify.findings import Faults, MissedShare, SourcePlace, StrataFindings
from shardmix.stages.verify.matching import Matches
from shardmix.stages.verify.sorted_files import TALLY, Mask, Records, changes, make, shard_of
from shardmix.stages.verify.work import StrataWork
from shardmix.storage.records import save

_NO_SHARD = -1  # a tally with this shard says that its stratum has rows that are not traced


def tallies(matches: Matches, traced: Mask, groups: Ints | None) -> Records:
    """Count the rows of each stratum in each shard. Given each record's group, count the strata within the groups."""
    records = matches.records
    chosen = np.flatnonzero(traced == matches.stored)  # the shards' rows that are traced, and the sources' that are not
    stored = matches.stored[chosen]
    sources = np.where(stored, matches.source[matches.match[chosen]], chosen)
    shards = np.where(stored, shard_of(records["origin"][chosen]), _NO_SHARD)
    labels = records["label"][sources]
    if groups is not None:
        labels = keyed.hashed(labels + groups[sources].astype(np.uint64), keyed.salt_for("in group"))
    order = np.lexsort((shards, labels))
    starts = np.flatnonzero(changes(labels[order]) | changes(shards[order]))
    firsts = order[starts]
    examples = records[sources[firsts]]
    counts = {"shard": shards[firsts], "rows": np.diff(starts, append=len(order))}
    places = {"row": examples["row"], "origin": examples["origin"]}
    return make(TALLY, len(firsts), hash=labels[firsts], in_group=groups is not None, **counts, **places)


def check(work: StrataWork, context: JobContext) -> None:
    missed: Faults[MissedShare] = Faults.none()
    for share in work.shares:
        for part in share.divided(work.most):
            records = part.read()
            records = records[records["hash"].argsort()]
            for stratum in np.split(records, np.flatnonzero(changes(records["hash"]))[1:]):
                _check_stratum(stratum, work, missed)
        context.advance()
    save(work.findings, StrataFindings(missed))


def _check_stratum(records: Records, work: StrataWork, missed: Faults[MissedShare]) -> None:
    """Each array here has an entry for each shard."""

    def among_peers(values: Ints) -> Ints:
        return np.bincount(work.peers, values).astype(np.int64)[work.peers]

    counted, example = records[records["shard"] != _NO_SHARD], records[0]
    rows = np.bincount(counted["shard"], counted["rows"], len(work.peers)).astype(np.int64)
    untraced = work.untraced_in_group if example["in_group"] else work.untraced
    possible = untraced if len(counted) < len(records) else np.zeros_like(untraced)
    total, shards = among_peers(rows), among_peers(np.ones_like(rows))
    too_many = (rows - 1) * shards > total + among_peers(possible) - possible
    too_few = (rows + possible + 1) * shards < total + possible
    if len(wrong := np.flatnonzero((too_many | too_few) & work.stratified)):
        shard = int(wrong[0])
        place = SourcePlace(int(example["origin"]), int(example["row"]))
        share = int(total[shard]) / int(shards[shard])
        missed.add(len(wrong), MissedShare(place, bool(example["in_group"]), shard, int(rows[shard]), share))
