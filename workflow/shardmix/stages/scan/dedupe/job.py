"""The `dedupe` job, which takes one or more of the package's three steps."""

from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path

from shardmix.errors import DamagedWorkError
from shardmix.model.duplicates import RUN_BYTES, DedupeWork, PartitionCopies, Partitions, UnitHashes, Verdict
from shardmix.model.jobs import JobContext
from shardmix.model.work import ScanWork
from shardmix.stages.scan.dedupe import matching, verdicts
from shardmix.storage import packs
from shardmix.storage.packs import Cached, PackWriter, Result


def dedupe(work: DedupeWork, context: JobContext) -> None:
    """Each step seals its own packs, so that `gc` can delete the partitions and keep the rest."""
    folder = context.workspace.cache(packs.DEDUPE)
    if work.to_hash:
        _hash(work, folder, context)
    if partitions := work.partitions:
        hashes = _results(folder, UnitHashes, (unit.hashes_key for unit in partitions.ranking.units))
        writer = PackWriter(folder)
        for number in work.to_match:
            matching.store_copies(partitions, number, hashes, writer)
            context.advance()
        writer.seal()
        if work.to_judge:
            _judge(partitions, work.to_judge, hashes, folder, context)
        if work.to_scan:
            _scan(work, partitions, folder, context)


def _hash(work: DedupeWork, folder: Path, context: JobContext) -> None:
    from shardmix.stages.scan.dedupe import runs  # The other steps start sooner without polars.

    writer = PackWriter(folder)
    for unit in work.to_hash:
        runs.store_hashes(unit, work.layout, writer, lambda size: context.gauge.fits(size + RUN_BYTES))
        context.advance()
    writer.seal()


def _judge(
    partitions: Partitions, places: range, hashes: list[Cached[UnitHashes]], folder: Path, context: JobContext
) -> None:
    units, writer = partitions.ranking.units, PackWriter(folder)
    positions = list(accumulate((unit.rows for unit in units), initial=0))
    copies = verdicts.Copies(_results(folder, PartitionCopies, map(partitions.key, range(partitions.count))))
    for place in places:
        verdicts.store_verdict(units[place], positions[place], hashes[place], copies, writer)
    writer.seal()
    context.advance()


def _scan(work: DedupeWork, partitions: Partitions, folder: Path, context: JobContext) -> None:
    from shardmix.stages.scan.dedupe.index import judged
    from shardmix.stages.scan.jobs import scan

    found = _results(folder, Verdict, (partitions.ranking.units[place].verdict_key for place in work.to_judge))
    units = [judged(unit, verdict, work.layout) for unit, verdict in zip(work.to_scan, found, strict=True)]
    scan(ScanWork(work.layout, units), context)


def _results(folder: Path, kind: type[Result], keys: Iterable[str]) -> list[Cached[Result]]:
    """The results of an earlier step, which must all be there."""
    cached = packs.read(folder, kind)
    try:
        return [cached[key] for key in keys]
    except KeyError:
        raise DamagedWorkError(f"A file in {folder}") from None
