"""Planning the jobs of `shuffle: global`. Deal jobs share out the sources' chunks, and gather jobs the bands."""

from dataclasses import dataclass, replace
from pathlib import Path

from shardmix import units
from shardmix.errors import InputError
from shardmix.memory import budget
from shardmix.model.jobs import Job
from shardmix.model.pile_notes import ChunkName, PileNote
from shardmix.model.work import DealWork, GatherWork, PileList, Shard, by_band
from shardmix.plan import packing
from shardmix.stages.schedule import bands
from shardmix.stages.schedule.bands import DealLoad
from shardmix.stages.schedule.dealing import Dealing
from shardmix.stages.schedule.job_planning import WORKING_BYTES
from shardmix.stages.schedule.site import JobSizing
from shardmix.storage import disk
from shardmix.units import MB

_LARGEST_LOCAL_PILE = 20_000 * MB  # A crash costs the piles in hand.


@dataclass(frozen=True)
class PileShape:
    """How the piles of some shards are expected to be laid out."""

    piles: int
    size: float  # of all together
    band_shards: int
    bands: int
    parts: int  # in all piles
    passes: int  # over the rows: the deal, any further ones, and the one that writes the shards

    @classmethod
    def of(cls, dealing: Dealing, load: DealLoad, piles: int, band_shards: int) -> "PileShape":
        count = len({index // band_shards for index in dealing.indices})
        size = float(dealing.shard_bytes.sum())
        parts = piles * load.sorts(count) * count + int(size // budget.ROW_GROUP)  # Long parts are cut.
        further = bands.further_passes(band_shards, bands.most_bands_in_gather(load.limit))
        return cls(piles, size, band_shards, count, parts, 2 + further)

    @property
    def band_parts(self) -> int:
        return -(-self.parts // self.bands)

    @property
    def band_index(self) -> int:
        """The bytes of index that are read for one band."""
        return bands.INDEX_ENTRY_BYTES * (self.piles + self.band_parts)


@dataclass
class TwoPasses:
    deal: list[Job[DealWork]]
    gather: list[Job[GatherWork]]
    shape: PileShape
    decoded: int  # the bytes that the deal jobs decode
    scratch: int  # the most that these jobs add to scratch


def plan_two_passes(dealing: Dealing, piles_root: Path) -> TwoPasses:
    """Piles that an earlier run has left are used again. Their deal jobs only check them."""
    sizing = dealing.planning.sizing
    folder = piles_root / disk.digest([(planned.first, planned.keys) for planned in dealing.sections])
    finished = _finished_piles(folder, dealing)
    dealt = {name for note in finished.values() for name in note.chunks}
    to_deal = [name for name in dealing.chunks if name not in dealt]
    decoded = sum(dealing.chunk_bytes[name] for name in to_deal)
    shares = dealing.share_out(to_deal, _deal_job_count(dealing, to_deal, decoded))

    shape = _shape(dealing, len(finished) + len(shares), sizing.limit)
    _refuse_huge_band(dealing, shape)
    if earlier := next(iter(finished.values()), None):  # All piles must have the same bands.
        shape = PileShape.of(dealing, _load(dealing, shape.piles, sizing.limit), shape.piles, earlier.band_shards)

    cached_on = _boot_that_caches(sizing, decoded)
    piles = {pile: note.chunks for pile, note in finished.items()}
    for names in shares:  # The name covers all that decides the content, in case a job of an earlier run still writes.
        piles[folder / f"{disk.digest(names, dealing.wanted, shape.band_shards, cached_on)}.arrows"] = names
    deal = [_deal_job(dealing, shape, pile, names, cached_on, pile in finished) for pile, names in piles.items()]
    gather = _gather_jobs(dealing, shape, list(piles))
    # Each running gather job has one band on scratch once more, and a narrower one for each further pass.
    running = len(gather) if sizing.site.cluster else min(len(gather), sizing.parallel_jobs)
    dealt_again = running * shape.size / shape.bands if shape.band_shards > 1 else 0
    scratch = shape.size * decoded / max(dealing.total_bytes, 1) + dealt_again
    return TwoPasses(deal, gather, shape, decoded, int(scratch))


def _finished_piles(folder: Path, dealing: Dealing) -> dict[Path, PileNote]:
    """Piles of an earlier run that serve all the missing shards, have the same bands, and do not overlap."""
    piles: dict[Path, PileNote] = {}
    undealt = set(dealing.chunks)
    for pile in sorted(folder.glob("*.arrows")):
        note = PileNote.of(pile)
        if not note or not note.chunks or note.band_shards != next(iter(piles.values()), note).band_shards:
            continue
        if note.serves(dealing.indices) and undealt.issuperset(note.chunks):
            piles[pile] = note
            undealt.difference_update(note.chunks)
    return piles


def _deal_job_count(dealing: Dealing, names: list[ChunkName], decoded: int) -> int:
    sizing = dealing.planning.sizing
    jobs = sizing.job_count(dealing.cost(names), len(dealing.chunks))
    return jobs if sizing.site.cluster or sizing.nodes else jobs * (1 + decoded // (jobs * _LARGEST_LOCAL_PILE))


def _load(dealing: Dealing, piles: int, limit: int) -> DealLoad:
    kept, read = dealing.shard_bytes.sum() / piles, max(dealing.total_bytes, 1) / piles
    return DealLoad(kept, read, max(dealing.chunk_bytes.values()), limit)


def _shape(dealing: Dealing, piles: int, limit: int) -> PileShape:
    """The narrowest bands that give large parts, for jobs with this memory limit."""
    planning, load = dealing.planning, _load(dealing, piles, limit)
    gather_jobs = planning.sizing.job_count(planning.costs.writing[dealing.indices].sum(), len(dealing.indices))
    width = bands.band_shards(dealing.indices, load.most_bands(len(dealing.indices), gather_jobs))
    if step := planning.sizing.iterations_per_job:  # A job has whole bands, so that none is read twice.
        divisors = (each for each in range(width, 2 * width) if step % each == 0)
        width = next(divisors, min(step, width))
    return PileShape.of(dealing, load, piles, width)


def _refuse_huge_band(dealing: Dealing, shape: PileShape) -> None:
    """Refuse a band with more parts than its job can list. More memory gives more bands, and larger parts."""
    sizing = dealing.planning.sizing
    limits = (sizing.limit * 2**doublings for doublings in range(12))
    enough = next((n for n in limits if _shape(dealing, shape.piles, n).band_parts <= bands.most_parts(n)), None)
    if enough != sizing.limit:
        way_out = f"Set {sizing.setting_for(budget.usable(enough))}" if enough else "Ask for smaller shards"
        raise InputError(
            f"shuffle: global cannot deal {units.size(shape.size)} with jobs of {units.size(sizing.limit)}, since "
            f"one would have to keep track of {shape.band_parts:,} parts on scratch. {way_out}."
        )


def _boot_that_caches(sizing: JobSizing, size: int) -> str | None:
    """This machine's boot, if piles of this size can stay in its page cache. They then never need to be synced."""
    return disk.boot() if not sizing.site.cluster and size < sizing.site.memory / 2 else None


def _deal_job(
    dealing: Dealing, shape: PileShape, pile: Path, names: list[ChunkName], cached_on: str | None, is_dealt: bool
) -> Job[DealWork]:
    # A job that may have nothing to read cannot be left to take its sources' checksums.
    share = dealing.share(names, takes_checksums=not is_dealt)
    sizes = [dealing.chunk_bytes[name] for name in names]
    kept_share = shape.size / max(dealing.total_bytes, 1)
    collected = min(budget.worth_sorting(shape.bands) / kept_share, sum(sizes))
    memory = budget.limit_for(max(sizes) + collected + 2 * WORKING_BYTES)
    work = DealWork(share, pile, dealing.wanted, shape.band_shards, cached_on)
    return Job(work, dealing.cost(names), memory, steps=len(names))


def _gather_jobs(dealing: Dealing, shape: PileShape, piles: list[Path]) -> list[Job[GatherWork]]:
    costs, sizing, options = dealing.planning.costs, dealing.planning.sizing, dealing.planning.plan.options
    most_bands = bands.most_bands_in_gather(sizing.limit)
    layout, is_local = dealing.sections[0].layout, not sizing.site.cluster
    common = GatherWork(layout, PileList(piles), [], options, shape.band_shards, most_bands, frees_piles=is_local)
    collected = min(budget.worth_sorting(min(shape.band_shards, most_bands)), shape.size / shape.bands)
    jobs = []
    for shards in _shards_of_jobs(dealing, shape):
        indices = [shard.index for shard in shards]
        held = max(1.1 * costs.held[indices].max(), collected + WORKING_BYTES)
        memory = budget.limit_for(held + bands.HELD_PART_BYTES * shape.band_parts + WORKING_BYTES)
        cost = costs.writing[indices].sum() + (shape.passes - 2) * costs.memory[indices].sum()
        jobs.append(Job(replace(common, shards=shards), int(cost), memory, steps=len(shards)))
    return jobs


def _shards_of_jobs(dealing: Dealing, shape: PileShape) -> list[list[Shard]]:
    """Each gather job gets a run of whole bands."""
    sizing, writing = dealing.planning.sizing, dealing.planning.costs.writing
    in_bands = list(by_band((each.shard for each in dealing.shards), shape.band_shards).values())
    if sizing.iterations_per_job:
        runs = _cut(range(shape.bands), sizing.iterations_per_job // shape.band_shards)
    else:
        costs = [float(writing[[shard.index for shard in own]].sum()) for own in in_bands]
        runs = packing.runs(costs, sizing.job_count(sum(costs), shape.bands))
    # A job may read the index of a band twice, the first time to read ahead.
    most_bands = bands.MOST_INDEX_BYTES // (2 * shape.band_index)
    return [[shard for band in part for shard in in_bands[band]] for run in runs for part in _cut(run, most_bands)]


def _cut(run: range, most: int) -> list[range]:
    """Cut the run into parts of at most `most` bands. Each has at least one band, even if `most` is 0."""
    step = max(1, most)
    return [run[start : start + step] for start in range(0, len(run), step)]
