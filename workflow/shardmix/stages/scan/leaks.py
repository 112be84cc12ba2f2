"""The job that looks for a key that is in two splits."""

from collections.abc import Iterator

import numpy as np

from shardmix.errors import InputError
from shardmix.model.jobs import JobContext
from shardmix.model.scan_results import ScanResult
from shardmix.model.scan_rules import KeyWork
from shardmix.stages.rows import WINDOW
from shardmix.stages.scan.decisions import value_at
from shardmix.storage.packs import SCANS, PackWriter, StoredArray


def check_keys(work: KeyWork, context: JobContext) -> None:
    for share in range(work.shares):
        _check_share(work, share)
    writer = PackWriter(context.workspace.cache(SCANS))
    writer.add(work.key, ScanResult())
    writer.seal()
    context.advance()


def _check_share(work: KeyWork, share: int) -> None:
    found = [
        (number, part) for number, (_, array) in enumerate(work.arrays) for part in _share(array, share, work.shares)
    ]
    keys = np.concatenate([np.zeros(0, np.uint64), *(part["key"] for _, part in found)])
    splits = np.concatenate([np.zeros(0, np.int16), *(part["split"] for _, part in found)])
    order = keys.argsort()
    keys, splits = keys[order], splits[order]
    if len(leaks := np.flatnonzero((keys[1:] == keys[:-1]) & (splits[1:] != splits[:-1]))):
        places = {
            int(entry["split"]): (work.arrays[number][0], int(entry["row"]))
            for number, part in found
            for entry in part[part["key"] == keys[leaks[0]]]
        }
        unit, row = next(iter(places.values()))
        name = str(unit.rules.split_key)
        where = " and in ".join(
            f"'{u.rules.splits[s].name}' ({u.source.path}, row {r:,})" for s, (u, r) in places.items()
        )
        raise InputError(
            f"The key {name} = {value_at(unit, work.layout, row, name)} is in {where}. "
            "Split by fraction, which keeps a key together, or change the rules."
        )


def _share(array: StoredArray, share: int, shares: int) -> Iterator[np.ndarray]:
    for start in range(0, array.count, WINDOW):
        part = array.load(start, start + WINDOW)
        yield part[part["key"] % np.uint64(shares) == share]
