"""How large a plan may grow. Each count is checked before the arrays that it sizes are made."""

from collections.abc import Sequence
from dataclasses import dataclass

from shardmix.errors import InputError
from shardmix.plan.streams import Stream

MAX_REPEATED_PIECES = 10_000_000
MAX_PARTS = 10_000_000
MAX_CELLS = 100_000_000


@dataclass
class PlanSize:
    """Running totals over the streams of one section."""

    repeated_pieces: int = 0
    parts: int = 0  # a group or a stratum in a shard, as plan.json and the manifest list them
    cells: int = 0  # every stream in every shard, also where it has no row

    def add_repeats(self, group: str, times: int, pieces: int, entities: bool) -> None:
        """Count a stream whose pieces are all used `times` times or more."""
        self.repeated_pieces += max(0, times - 1) * pieces
        if self.repeated_pieces > MAX_REPEATED_PIECES:
            unit = "entities" if entities else "files"
            raise InputError(
                f"The group '{group}' would be repeated {times:,} times. That brings the plan to "
                f"{self.repeated_pieces:,} repeats of {unit} or more, and the limit is {MAX_REPEATED_PIECES:,}. "
                "Lower its weight or the total, or give it max_epochs."
            )

    def add_shards(self, split: str, streams: Sequence[Stream], shards: int) -> None:
        groups = len({stream.group for stream in streams})
        self.parts += max(groups * shards, sum(min(stream.rows, shards) for stream in streams))
        self.cells += len(streams) * shards
        count, limit = (self.parts, MAX_PARTS) if self.parts > MAX_PARTS else (self.cells, MAX_CELLS)
        if count > limit:
            unit = "strata" if any(stream.stratum for stream in streams) else "groups"
            raise InputError(
                f"'{split}' would share {len(streams):,} {unit} among {shards:,} shards. That brings the plan to "
                f"{count:,} shares or more, and the limit is {limit:,}. Ask for fewer shards, or fewer {unit}."
            )
