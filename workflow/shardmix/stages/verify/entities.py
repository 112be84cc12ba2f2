"""Checking that each copy of an entity is whole, adjacent and in source order, in one shard.

Only a row that is traced to one entity can be found in the shards. It must lie as far from the start of its copy as
it does from the start of the entity, so the rows that are not traced still count as gaps.
"""

import numpy as np

from shardmix.model.jobs import JobContext
from shardmix.plan.keyed import Ints
from shardmix.stages.verify.findings import BrokenEntity, EntityFindings, Faults, ShardPlace, SourcePlace
from shardmix.stages.verify.matching import Matches
from shardmix.stages.verify.sorted_files import MEMBER, Mask, Records, changes, in_shard, make, shard_of
from shardmix.stages.verify.work import EntityWork
from shardmix.storage.records import save


def members(matches: Matches, traced: Mask) -> Records:
    """All the sources' rows and the shards' traced rows, under the hashes of their entities."""
    records = matches.records
    labels = np.where(matches.stored, records["label"][matches.source][matches.match], records["label"])
    places = {"row": records["row"], "origin": records["origin"]}
    result = make(MEMBER, len(records), hash=labels, values=records["hash"], traced=traced, **places)
    return result[traced | ~matches.stored]


def check(work: EntityWork, context: JobContext) -> None:
    broken: Faults[BrokenEntity] = Faults.none()
    too_large = 0
    shard_rows = np.array(work.shard_rows)
    for share in work.shares:
        for part in share.divided(work.most):
            if len(part) > work.most:
                too_large += 1
            else:
                _check_members(part.read(), shard_rows, broken)
        context.advance()
    save(work.findings, EntityFindings(broken, too_large))


def _check_members(records: Records, shard_rows: Ints, broken: Faults[BrokenEntity]) -> None:
    """Check some entities, given all their MEMBER records, and add those that are not whole to `broken`."""
    sources, stored = (_in_order(records[side]) for side in (~in_shard(records), in_shard(records)))
    del records
    if not len(stored):
        return
    edges = np.append(np.flatnonzero(changes(sources["hash"])), len(sources))  # of the entities among `sources`
    entity = sources["hash"][edges[:-1]].searchsorted(stored["hash"])
    # An entity's rows in the shards must run through its traced rows, once for each copy.
    traced = np.flatnonzero(sources["traced"])
    traced_edges = traced.searchsorted(edges)
    per_copy = np.diff(traced_edges)[entity]
    turn = (np.arange(len(stored)) - entity.searchsorted(entity)) % per_copy
    expected = traced[traced_edges[entity] + turn]
    start = stored["row"] - (expected - edges[entity])  # where the row's copy starts in its shard

    wrong = stored["values"] != sources["values"][expected]
    wrong |= (turn > 0) & (changes(start) | changes(stored["origin"]))  # apart from the row before
    room = shard_rows[shard_of(stored["origin"])] - start
    wrong |= (start < 0) | (np.diff(edges)[entity] > room)  # cut by the shard's end
    wrong |= np.roll(changes(entity), -1) & (turn != per_copy - 1)  # the last copy stops short
    if wrong.any():
        first = wrong.argmax()
        found, source = stored[first], sources[edges[entity[first]]]
        example = BrokenEntity(
            start=SourcePlace(int(source["origin"]), int(source["row"])),
            seen_at=ShardPlace(shard_of(int(found["origin"])), int(found["row"])),
        )
        broken.add(len(np.unique(entity[wrong])), example)


def _in_order(records: Records) -> Records:
    """Entity by entity, in the order of the files and of their rows."""
    return records[np.lexsort((records["row"], np.abs(records["origin"]), records["hash"]))]
