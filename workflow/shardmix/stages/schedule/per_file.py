"""Jobs for work that is done file by file, packed by size."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from shardmix.config.formats import FORMATS
from shardmix.memory import budget
from shardmix.model.jobs import Job, Stage
from shardmix.model.scan_results import KEY
from shardmix.model.scan_rules import KeyWork, ScanUnit, ScanWork
from shardmix.model.sources import Source
from shardmix.plan import packing
from shardmix.stages.catalog import ingest
from shardmix.stages.scan.index import ScanIndex
from shardmix.stages.schedule.site import JobSizing
from shardmix.stages.schedule.sizes import FILE_COST, ColumnShare
from shardmix.storage import disk
from shardmix.units import MB

Item = TypeVar("Item")


def pack(
    kind: str,
    items: Sequence[Item],
    costs: Sequence[float],
    work: Callable[[list[Item]], Any],
    held: float,
    sizing: JobSizing,
) -> list[Job]:
    """Jobs of equal cost, each of which holds about `held` bytes at a time."""
    costs = [cost + FILE_COST for cost in costs]
    batches = packing.largest_first(costs, sizing.batches(sum(costs), len(items)))
    return sizing.give_threads(
        [
            Job(
                kind,
                work([items[i] for i in batch]),
                int(sum(costs[i] for i in batch)),
                budget.limit_for(held),
                len(batch),
            )
            for batch in batches
        ]
    )


def digest_jobs(sources: Sequence[Source], sizing: JobSizing) -> list[Job]:
    return pack("digest", sources, [source.size / 4 for source in sources], list, 0, sizing)


def ingest_jobs(sources: Sequence[Source], folder: Path, sizing: JobSizing) -> list[Job]:
    """Jobs for the sources that are not in the cache at `folder`. Copies of one file are converted once."""
    missing = ingest.missing(sources, folder)
    costs = [source.size * FORMATS[source.format].ingest_cost for source in missing]
    return pack("ingest", missing, costs, lambda some: ingest.IngestWork(folder, some), 300 * MB, sizing)


def scan_stage(indexes: Sequence[ScanIndex], sizing: JobSizing) -> Iterator[Stage]:
    """A stage for the scans that these indexes lack, if there are any. Afterwards each index has all its results."""
    jobs = []
    for scans in indexes:
        scans.load()
        jobs += _scan_jobs(scans, scans.missing(), sizing) if scans.missing() else []
    if jobs:
        yield Stage(jobs)
        for scans in indexes:
            scans.load()


def _scan_jobs(scans: ScanIndex, units: Sequence[ScanUnit], sizing: JobSizing) -> list[Job]:
    shares = {group: ColumnShare(columns) for group, columns in {u.source.group: u.columns for u in units}.items()}
    chunks = [shares[unit.source.group].chunks(unit.source) for unit in units]
    costs = [
        (sum(sizes) / u.source.footer.rows + 16) * (u.stop - u.start) for u, sizes in zip(units, chunks, strict=True)
    ]
    held = 2 * max(map(max, chunks)) + 150 * MB
    return pack("scan", units, costs, lambda some: ScanWork(scans.layout, some), held, sizing)


def keys_checked(scans: ScanIndex) -> str:
    """The name under which a passed check of these scans' keys is stored, if they need one."""
    return disk.digest([unit.key for unit in scans.measured]) if scans.measured[0].rules.check_keys else ""


def key_jobs(scans: ScanIndex, sizing: JobSizing) -> list[Job]:
    """Jobs that look for keys that are in two splits, unless these scans have passed that check."""
    if not (name := keys_checked(scans)) or name in scans.records:
        return []
    located = ((unit, scans.records[unit.key].array("keys", KEY)) for unit in scans.measured)
    arrays = [(unit, array) for unit, array in located if array]
    size = KEY.itemsize * sum(array.count for _, array in arrays)
    shares = 1 + 5 * size // budget.usable(sizing.limit)
    work = KeyWork(name, scans.layout, arrays, shares)
    return sizing.give_threads([Job("keys", work, size * shares, budget.limit_for(4 * size / shares + 50 * MB))])
