"""Planning one split under `update: incremental`, once something is published.

A generation keeps its section if the sources still offer all rows that it holds. All other rows are free. Each of the
other generations is remixed from the free rows that had arrived by its time, and a new generation takes what is left.
A section that holds rows of an older file must be remixed when that ages out. So unlike an append, a section uses all
the rows that it can, and what the weights leave over goes into a small generation of its own.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from shardmix import units
from shardmix.errors import InputError
from shardmix.plan import choosing, entities, numbering, planner, quotas, remainders, streams
from shardmix.plan.choosing import amount_of
from shardmix.plan.keyed import Ints
from shardmix.plan.section import Request, Section, Supply
from shardmix.plan.streams import Pieces, Stream
from shardmix.stages.schedule import held_rows
from shardmix.stages.schedule.history import History
from shardmix.stages.schedule.split_plan import SplitPlan
from shardmix.stages.schedule.split_planner import SplitPlanner, refuse_empty

NEW_GENERATIONS = 2  # at most: one for the new files, and one for what the weights have left over


@dataclass(frozen=True)
class _Pool:
    """The free rows that a section may draw from."""

    supply: Supply
    others: Supply  # the free rows that it may not
    amount: float  # the rows or the measure that the weights can use
    fills: float  # the number of shards of the usual size that this makes


@dataclass
class IncrementalSplit:
    planner: SplitPlanner
    history: History
    request: Request
    span_keys: list[str]

    def plan(self) -> SplitPlan:
        request, newest = self.request, len(self.history.generations)
        offered = self.planner.merged([self.planner.supply.of_split(each, request.split) for each in self._arrivals])
        available = dict.fromkeys(self.planner.scans.config.groups, 0)
        for (group, _), pieces in offered.items():
            available[group] += streams.rows_of(pieces)
        refuse_empty(request, available)

        kept = self._kept(offered)
        split = SplitPlan(request, available, left=self._free(offered, kept))
        numbers = self.history.numbers(request.split)
        for generation in [*sorted(numbers), *range(newest, newest + NEW_GENERATIONS)]:
            if generation in kept:
                own = replace(request, first_shard=numbers[generation].start)
                section: Section | None = self._section(own, kept[generation], len(numbers[generation]))
            else:
                section = self._mix(split, generation, numbers)
            if section:
                numbers[generation] = range(section.request.first_shard, section.request.first_shard + section.shards)
                split.sections.append(self.planner.planned(section, generation))
        if not split.sections:
            raise InputError(
                f"'{request.split}' has {units.count(sum(available.values()), 'row')} left, too few for its shards. "
                "Add or restore files, or ask for fewer shards and run once with --config update=rebuild."
            )
        split.sections.sort(key=lambda planned: planned.section.request.first_shard)
        split.available_measure = self.planner.offered_measure(request.split, self._arrivals)
        return split

    @cached_property
    def _generations(self) -> Ints:
        """That of each span."""
        return np.array([span.source.generation for span in self.planner.supply.spans], np.int64)

    @cached_property
    def _arrivals(self) -> list[int]:
        """The generations that have sources."""
        return sorted(set(self._generations.tolist()))

    def _kept(self, offered: Supply) -> dict[int, list[Stream]]:
        """The streams of the generations that can stay as they are."""
        held = {generation: chosen for generation, chosen in self._published() if self._is_offered(chosen, offered)}
        if not self.request.entities:
            return held
        free = self._free(offered, held)

        def has_grown(stream: Stream) -> bool:
            waiting = free.get((stream.group, stream.stratum), streams.joined([]))
            return bool(np.isin(streams.joined(stream.laps)["entity"], waiting["entity"]).any())

        return {generation: chosen for generation, chosen in held.items() if not any(map(has_grown, chosen))}

    def _published(self) -> Iterator[tuple[int, list[Stream]]]:
        """The streams of each generation, as they are recorded, or else as another kind of `update` made them."""
        if self.history.holdings.sections:
            yield from held_rows.streams_by_generation(self.history.holdings, self.request.split, self.span_keys)
        elif self.history.version.manifest.config["update"] != "incremental":
            for planned in self.planner.replayed_sections(self.request):
                yield planned.generation, planned.section.streams

    def _is_offered(self, chosen: list[Stream], offered: Supply) -> bool:
        for stream in chosen:
            held = streams.joined(stream.laps)
            own = offered.get((stream.group, stream.stratum), held[:0])
            own = own[np.isin(own["span"], held["span"])]
            if (remainders.origins(own, held, self.request.entities) < 0).any():
                return False
        return True

    def _free(self, offered: Supply, kept: dict[int, list[Stream]]) -> Supply:
        held: dict[tuple[str, str], list[Pieces]] = {name: [] for name in offered}
        for stream in (stream for chosen in kept.values() for stream in chosen if stream.laps):
            held[stream.group, stream.stratum] += stream.laps
        return {
            name: remainders.without(pieces, streams.joined(held[name]), self.request.entities)
            for name, pieces in offered.items()
        }

    def _mix(self, split: SplitPlan, generation: int, numbers: dict[int, range]) -> Section | None:
        """Make a generation's shards from the rows that are left in `split`, and take those out."""
        multiple_of = self.request.shards.multiple_of
        pool = self._pool(split.left, range(generation, generation + 1))
        if not self.request.weights or pool.fills < multiple_of:
            pool = self._pool(split.left, range(generation + 1))
        may_wait = generation not in numbers and split.sections
        if not pool.amount or (may_wait and pool.fills < multiple_of):
            return None

        count = self._shard_count(generation, pool)
        request = replace(self.request, first_shard=numbering.first_number(numbers, generation, count))
        choice = choosing.choose(request, _without_empty_strata(pool.supply), self.planner.measures)
        items = sum(entities.count(stream) if request.entities else stream.rows for stream in choice.streams)
        if not (count := min(count, items - items % multiple_of)):
            return None
        for name, others in pool.others.items():
            left = streams.joined([choice.left.get(name, others[:0]), others])
            split.left[name] = left[self._arrival(left).argsort(kind="stable")]
        return self._section(request, choice.streams, count)

    def _pool(self, left: Supply, arrivals: range) -> _Pool:
        supply, others = {}, {}
        amounts: dict[str, quotas.Amount] = dict.fromkeys(self.planner.scans.config.groups, 0)
        for name, pieces in left.items():
            arrival = self._arrival(pieces)
            is_in = (arrivals.start <= arrival) & (arrival < arrivals.stop)
            supply[name], others[name] = pieces[is_in], pieces[~is_in]
            if self.request.weights:  # If some rows must stay out, it is those that will age out first.
                supply[name] = supply[name][(-arrival[is_in]).argsort(kind="stable")]
            amounts[name[0]] += amount_of(supply[name], self.planner.measures)
        amount = float(quotas.most_without_repeats(amounts, self.request.weights))
        sized = self.planner.with_shard_size(self.request, supply)
        fills = amount / (sized.shard_rows or sized.shard_measure or 1) * choosing.ROUNDING
        return _Pool(supply, others, amount, fills)

    def _arrival(self, pieces: Pieces) -> Ints:
        """The generation of each piece. An entity has arrived only with its last rows."""
        own: Ints = self._generations[pieces["span"]]
        return entities.largest(pieces, own) if self.request.entities else own

    def _shard_count(self, generation: int, pool: _Pool) -> int:
        """As many as the generation had, if it has as much as before, and else as many as the pool fills."""
        rule = self.request.shards
        published = [shard for shard in self.history.shards_of(self.request.split) if shard.generation == generation]
        if abs(sum(sum(shard.amounts.values()) for shard in published) - pool.amount) < 1 and published:
            return len(published)
        wanted = math.ceil(int(pool.amount) / rule.rows) if rule.rows else round(pool.fills)
        return math.ceil(max(wanted, 1) / rule.multiple_of) * rule.multiple_of

    def _section(self, request: Request, chosen: list[Stream], count: int) -> Section:
        files = self.planner.file_sizes
        return planner.section_of(
            request, chosen, count, lambda stream: files(request.split, stream), self.planner.measures
        )


def _without_empty_strata(supply: Supply) -> Supply:
    """The streams as these rows alone would give them, where a group without rows has one that is empty."""
    filled: dict[str, Supply] = {group: {} for group, _ in supply}
    for name, pieces in supply.items():
        if len(pieces):
            filled[name[0]][name] = pieces
    return {
        name: pieces
        for group, own in filled.items()
        for name, pieces in (own or {(group, ""): streams.joined([])}).items()
    }
