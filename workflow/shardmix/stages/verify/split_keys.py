"""Checking that no `split_key` is in two splits.

The sources' rows are enough for that, since the comparison of the rows holds each split's shards to them.
"""

import numpy as np

from shardmix.model.jobs import JobContext
from shardmix.stages.verify.findings import Faults, KeyFindings, KeyUse, LeakedKey, SourcePlace
from shardmix.stages.verify.sorted_files import Records, changes
from shardmix.stages.verify.work import KeyWork
from shardmix.storage.records import save


def distinct(keys: Records) -> Records:
    """One record for each key in each of its splits, sorted by both."""
    keys = keys[np.lexsort((keys["split"], keys["hash"]))]
    return keys[changes(keys["hash"]) | changes(keys["split"])]


def check(work: KeyWork, context: JobContext) -> None:
    leaked: Faults[LeakedKey] = Faults.none()
    for share in work.shares:
        if share:
            keys = distinct(share.read())
            if len(again := np.flatnonzero(~changes(keys["hash"]))):
                example = LeakedKey(_use(keys[again[0] - 1]), _use(keys[again[0]]))
                leaked.add(len(np.unique(keys["hash"][again])), example)
        context.advance()
    save(work.findings, KeyFindings(leaked))


def _use(key: np.void) -> KeyUse:
    return KeyUse(SourcePlace(int(key["origin"]), int(key["row"])), int(key["split"]))
