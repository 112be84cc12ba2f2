"""The jobs before the plan, which work file by file: checksums, conversions, transforms, scans and key checks."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from shardmix.config.formats import FORMATS
from shardmix.errors import DamagedWorkError
from shardmix.memory import budget
from shardmix.model.jobs import Job, Stage, Work
from shardmix.model.overlaps import OverlapWork
from shardmix.model.scan_results import KEY
from shardmix.model.scan_rules import ScanUnit
from shardmix.model.sources import Source
from shardmix.model.transforms import TransformWork
from shardmix.model.work import DigestWork, IngestWork, KeyCheckWork, ScanWork, UnitKeys
from shardmix.plan import packing
from shardmix.stages.catalog import ingest
from shardmix.stages.catalog.transform.parts import decoded_bytes
from shardmix.stages.catalog.transform.results import Transforms
from shardmix.stages.scan.index import ScanIndex
from shardmix.stages.schedule.site import JobSizing
from shardmix.stages.schedule.sizes import FILE_COST, ColumnShare
from shardmix.storage import disk
from shardmix.units import MB

Item = TypeVar("Item")
_TRANSFORM_COST = 20  # for each byte that a user's function is given. A cluster's time limit then allows for 1 MB/s.


def pack(
    items: Sequence[Item],
    costs: Sequence[float],
    work: Callable[[list[Item]], Work],
    held: float,
    sizing: JobSizing,
) -> list[Job[Work]]:
    """Pack the items into jobs of equal cost. `work` makes a job's work of its items, and a job holds `held` bytes."""
    costs = [cost + FILE_COST for cost in costs]
    jobs = []
    for indices in packing.largest_first(costs, sizing.job_count(sum(costs), len(items))):
        cost = int(sum(costs[index] for index in indices))
        jobs.append(Job(work([items[index] for index in indices]), cost, budget.limit_for(held), steps=len(indices)))
    sizing.give_threads(jobs)
    return jobs


def digest_jobs(sources: Sequence[Source], sizing: JobSizing) -> list[Job[Work]]:
    return pack(sources, [source.size / 4 for source in sources], DigestWork, 0, sizing)


def ingest_jobs(sources: Sequence[Source], folder: Path, sizing: JobSizing) -> list[Job[Work]]:
    """Jobs for the sources that are not in the cache at `folder`. Copies of one file are converted once."""
    missing = ingest.missing(sources, folder)
    costs = [source.size * FORMATS[source.format].ingest_cost for source in missing]
    return pack(missing, costs, lambda some: IngestWork(folder, some), 300 * MB, sizing)


def transform_jobs(transforms: Transforms, sizing: JobSizing) -> list[Job[Work]]:
    """Jobs for the parts that have no cached result. Each takes neighbouring parts, and may use all of its memory."""
    jobs: list[Job[Work]] = []
    for code, parts in transforms.missing():
        costs = [_TRANSFORM_COST * decoded_bytes(part) + FILE_COST for part in parts]
        for run in packing.runs(costs, sizing.job_count(sum(costs), len(parts))):
            work = TransformWork(transforms.folder, code, parts[run.start : run.stop])
            jobs.append(Job(work, int(sum(costs[run.start : run.stop])), sizing.limit, steps=len(run)))
    sizing.give_threads(jobs)
    return jobs


def scan_stage(indexes: Sequence[ScanIndex], sizing: JobSizing) -> Iterator[Stage]:
    """A stage for the scans that these indexes lack, if there are any. Afterwards each index has all its results."""
    jobs = []
    for scans in indexes:
        scans.load()
        jobs += unit_jobs(scans.missing(), partial(ScanWork, scans.layout), sizing)
    if jobs:
        yield Stage(jobs)
        for scans in indexes:
            scans.load()
            if scans.missing():
                raise DamagedWorkError(f"A file in {scans.folder}")


def unit_jobs(
    units: Sequence[ScanUnit], work: Callable[[list[ScanUnit]], Work], sizing: JobSizing, extra: int = 0
) -> list[Job[Work]]:
    """Jobs that read the columns of these units. Each holds `extra` bytes more than a scan does."""
    if not units:
        return []
    costs, held = _unit_costs(units)
    return pack(units, costs, work, held + extra, sizing)


def _unit_costs(units: Sequence[ScanUnit]) -> tuple[list[float], int]:
    """The cost of reading each unit's columns, and the bytes that a job holds for any of them."""
    shares = {group: ColumnShare(columns) for group, columns in {u.source.group: u.columns for u in units}.items()}
    chunks = [shares[unit.source.group].chunks(unit.source) for unit in units]
    costs = [
        (sum(sizes) / u.source.footer.rows + 16) * (u.stop - u.start) for u, sizes in zip(units, chunks, strict=True)
    ]
    return costs, 2 * max(map(max, chunks)) + 150 * MB


def overlap_jobs(scans: ScanIndex, sizing: JobSizing) -> list[Job[Work]]:
    """Jobs that look for a row that two groups select, in the shared files that have not passed that check."""
    if not (missing := [shared for shared in scans.shared if shared.key not in scans.records]):
        return []
    costs, held = zip(*(_unit_costs(shared.units) for shared in missing), strict=True)
    return pack(missing, list(map(sum, costs)), partial(OverlapWork, scans.layout), max(held), sizing)


def keys_checked(scans: ScanIndex) -> str:
    """The name under which a passed check of these scans' keys is stored, if they need one."""
    return disk.digest([unit.key for unit in scans.measured]) if scans.measured[0].rules.check_keys else ""


def key_jobs(scans: ScanIndex, sizing: JobSizing) -> list[Job[Work]]:
    """Jobs that look for keys that are in two splits, unless these scans have passed that check."""
    if not (name := keys_checked(scans)) or name in scans.records:
        return []
    scanned = [UnitKeys(unit, keys) for unit in scans.measured if (keys := scans.records[unit.key].array("keys", KEY))]
    size = KEY.itemsize * sum(each.keys.count for each in scanned)
    passes = 1 + 5 * size // budget.usable(sizing.limit)  # Sorting needs several copies.
    work = KeyCheckWork(name, scans.layout, scanned, passes)
    jobs: list[Job[Work]] = [Job(work, size * passes, budget.limit_for(4 * size / passes + 50 * MB))]
    sizing.give_threads(jobs)
    return jobs
