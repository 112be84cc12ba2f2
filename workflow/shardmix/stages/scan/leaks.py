"""The job that looks for a `split_key` in two splits. It sorts the hashes of the keys that the scans have left."""

from typing import NamedTuple

import numpy as np

from shardmix.errors import InputError
from shardmix.model.jobs import JobContext
from shardmix.model.scan_results import ScanResult
from shardmix.model.scan_rules import ScanUnit
from shardmix.model.work import KeyCheckWork
from shardmix.stages.rows import MOST_BATCH_ROWS
from shardmix.stages.scan.decisions import value_at
from shardmix.storage.packs import SCANS, PackWriter


class _Found(NamedTuple):
    unit: ScanUnit
    keys: np.ndarray  # of the type KEY


def check_keys(work: KeyCheckWork, context: JobContext) -> None:
    """Raise if there is such a key. Otherwise note in the cache that these scans have passed."""
    for number in range(work.passes):
        _check(work, _keys_of_pass(work, number))
    writer = PackWriter(context.workspace.cache(SCANS))
    writer.add(work.cache_key, ScanResult())
    writer.seal()
    context.advance()


def _keys_of_pass(work: KeyCheckWork, number: int) -> list[_Found]:
    """All occurrences of the keys that this pass looks at."""
    found = []
    for unit, stored in work.scanned:
        for start in range(0, stored.count, MOST_BATCH_ROWS):
            keys = stored.load(start, start + MOST_BATCH_ROWS)
            found.append(_Found(unit, keys[keys["key"] % np.uint64(work.passes) == number]))
    return found


def _check(work: KeyCheckWork, found: list[_Found]) -> None:
    keys = np.concatenate([np.zeros(0, np.uint64), *(each.keys["key"] for each in found)])
    splits = np.concatenate([np.zeros(0, np.int16), *(each.keys["split"] for each in found)])
    order = keys.argsort()
    keys, splits = keys[order], splits[order]
    if len(leaks := np.flatnonzero((keys[1:] == keys[:-1]) & (splits[1:] != splits[:-1]))):
        raise _leak_error(work, found, keys[leaks[0]])


def _leak_error(work: KeyCheckWork, found: list[_Found], key: np.uint64) -> InputError:
    """Name the key's value, and a row that has it in each of its splits."""
    places = {
        unit.rules.splits[entry["split"]].name: (unit, int(entry["row"]))
        for unit, keys in found
        for entry in keys[keys["key"] == key]
    }
    where = " and in ".join(f"'{split}' ({unit.source.path}, row {row:,})" for split, (unit, row) in places.items())
    unit, row = next(iter(places.values()))
    column = str(unit.rules.split_key)
    return InputError(
        f"The key {column} = {value_at(unit, work.layout, row, column)} is in {where}. "
        "Split by fraction, which keeps a key together, or change the rules."
    )
