"""Checking that no `split_key` is in two splits.

The sources' rows are enough for that, since the comparison of the rows holds each split's shards to them.
"""

import numpy as np

from shardmix.model.jobs import JobContext
from shardmix.stages.verify.records import Records, changes
from shardmix.stages.verify.work import Faults, KeyWork


def distinct(keys: Records) -> Records:
    """One record for each key in each of its splits, sorted by both."""
    keys = keys[np.lexsort((keys["split"], keys["hash"]))]
    return keys[changes(keys["hash"]) | changes(keys["split"])]


def check(work: KeyWork, context: JobContext) -> None:
    leaked = Faults()
    for share in work.shares.of("keys"):
        if share:
            keys = distinct(share.read())
            if len(again := np.flatnonzero(~changes(keys["hash"]))):
                first, second = keys[again[0] - 1], keys[again[0]]
                example = {name: first[name] for name in ("split", "origin", "row")}
                example |= {f"other_{name}": second[name] for name in example}
                leaked.add(len(np.unique(keys["hash"][again])), **example)
        context.advance()
    work.shares.report("keys", {"leaked": vars(leaked)})
