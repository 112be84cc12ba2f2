"""How many shards share a band of a pile, so that its parts are not tiny however many shards there are.

Each time that a deal job sorts the rows that it holds, every band gets one part. So its memory, and the rows that it
has at all, limit the number of bands. Bands of several shards cost a further pass, in the gather jobs.
"""

import math
from dataclasses import dataclass

from shardmix.memory import budget
from shardmix.stages.schedule.job_planning import WORKING_BYTES
from shardmix.units import MB

INDEX_ENTRY_BYTES = 24  # in a pile, for each part and for each band
MOST_INDEX_BYTES = 64 * MB  # that one job reads
HELD_PART_BYTES = 400  # what a gather job holds for a part of its band, with the part that it makes of it
_MARGIN = 1.25  # on the size of parts, since the rows' sizes are estimates
_FEW_BANDS = 16  # A further pass never pays for so few parts.


@dataclass(frozen=True)
class DealLoad:
    """What the mean deal job has to handle, in bytes."""

    kept: float  # the rows that it writes
    read: float  # the rows that it decodes
    chunk: int  # the largest of all chunks
    limit: int  # its memory

    @property
    def most_sorted(self) -> float:
        """The most of its kept rows that it can sort at a time. Until then it also holds those that it drops."""
        free = budget.usable(self.limit) - WORKING_BYTES
        return max(budget.ROW_GROUP, free / 2, free - WORKING_BYTES - self.chunk) * min(1, self.kept / self.read)

    def sorts(self, bands: int) -> int:
        """How often it sorts its rows into this many bands."""
        return math.ceil(self.kept / min(self.most_sorted, budget.worth_sorting(bands)))

    def most_bands(self, shards: int, gather_jobs: int) -> int:
        """If shards must share bands, every gather job gets as many as the others.

        Where the rows are too few for large parts anyway, there is still a band for each job.
        """
        sorted_bytes = self.kept / math.ceil(self.kept / self.most_sorted)
        most = max(_bands_of(sorted_bytes), min(gather_jobs, _bands_of(self.most_sorted / 2)))
        return most if shards <= most or most < gather_jobs else most - most % gather_jobs


def _bands_of(sorted_bytes: float) -> int:
    return max(_FEW_BANDS, int(sorted_bytes / (_MARGIN * budget.LEAST_PART)))


def most_bands_in_gather(limit: int) -> int:
    """Into how many narrower bands a gather job with this memory can deal one of its own."""
    return _bands_of((budget.usable(limit) - WORKING_BYTES) / 2)


def band_shards(indices: list[int], most_bands: int) -> int:
    """The shards of a band, such that those with these rising indices lie in at most `most_bands` bands."""
    width = -(-len(indices) // most_bands)
    while len({index // width for index in indices}) > most_bands:
        width += 1 + width // 8
    return width


def further_passes(band_shards: int, most_bands: int) -> int:
    """How often a gather job deals a band again."""
    return 0 if band_shards == 1 else 1 + further_passes(-(-band_shards // most_bands), most_bands)


def most_parts(limit: int) -> int:
    """The parts that one band may have, for its gather job to hold their index beside the rows."""
    return min(MOST_INDEX_BYTES // (2 * INDEX_ENTRY_BYTES), budget.usable(limit) // (4 * HELD_PART_BYTES))
