"""From the scans to the pieces that the planner can draw from."""

import struct
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from shardmix.config.model import Config
from shardmix.errors import InputError
from shardmix.model.scan_results import LABEL, MEASURE, ScanResult
from shardmix.model.scan_rules import MAX_STRATA, ScanUnit, too_many_strata
from shardmix.model.sources import Source, Span
from shardmix.plan import keyed
from shardmix.plan.limits import MAX_REPEATED_PIECES
from shardmix.plan.packed import PackedDict
from shardmix.plan.section import Supply
from shardmix.plan.streams import Pieces, starts_run, whole_pieces
from shardmix.stages.scan.entity_runs import EntityRuns
from shardmix.stages.scan.index import ScanIndex
from shardmix.storage.packs import Cached, StoredArray

# An offer is the rows of one span that have one label. There may be millions, so they are kept as bytes.
_OFFER = np.dtype([("span", "<i4"), ("label", "<u2"), ("rows", "<i8")])
_offer_bytes = struct.Struct("<iHq").pack


class SpanMeasures(NamedTuple):
    """What a scan has stored of the config's `measure` for one span."""

    key: str  # of the scan
    rows: StoredArray  # the measure of each
    label_totals: list[float]


class RowSupply:
    """The rows that all sources offer, by generation, split, group and stratum."""

    def __init__(self, config: Config, entities: EntityRuns | None) -> None:
        self._config, self._entities = config, entities
        self._splits = config.all_splits
        # Under `ranges`, rows with equally many copies form a stream, or a shard could get only the repeated rows.
        self._by_copies = [
            config.upsamples and not split.natural and config.shuffle_of(split) == "ranges"
            for split in self._splits.values()
        ]
        self.spans: list[Span] = []
        self.measures: list[SpanMeasures] = []  # one for each span, if the config has a `measure`
        # By (generation, split, group), and then by stratum.
        self._offers: dict[tuple[int, int, str], dict[str, bytearray]] = defaultdict(dict)

    @classmethod
    def of(cls, scans: ScanIndex) -> "RowSupply":
        """Collect the rows of an index whose scans are all done."""
        entities = EntityRuns.for_scans(scans) if scans.config.keep_together else None
        supply = cls(scans.config, entities)
        if scans.upsampling:
            _refuse_many_copies(scans)
        for unit in scans.units:
            if unit.key:
                supply._add_scanned(unit, scans.records[unit.key])
            else:
                supply._add_ranges(unit)
        if len({stratum for strata in supply._offers.values() for stratum in strata}) > MAX_STRATA:
            raise too_many_strata(str(scans.config.stratify))
        if entities:
            entities.check()
        return supply

    def _offer(self, source: Source, split: int, stratum: str, offers: bytes) -> None:
        self._offers[source.generation, split, source.group].setdefault(stratum, bytearray()).extend(offers)

    def _add_ranges(self, unit: ScanUnit) -> None:
        """Without a scan, each split's range of the file is a span of its own."""
        for split, rule in enumerate(unit.rules.splits):
            start, stop = rule.rows or (0, 0)
            if start < stop:
                self._offer(unit.source, split, "", _offer_bytes(len(self.spans), 0, stop - start))
                self.spans.append(Span(unit.source, start, stop))

    def _add_scanned(self, unit: ScanUnit, cached: Cached[ScanResult]) -> None:
        """A scanned unit is one span. If all its rows have one label, it is planned as if it had no scan."""
        is_uniform = [count.rows for count in cached.result.labels] == [unit.stop - unit.start]
        offers = {}
        for label, count in enumerate(cached.result.labels, 1):
            offers[count.split] = _offer_bytes(len(self.spans), 0 if is_uniform else label, count.rows)
            stratum = f"x{count.copies}" if self._by_copies[count.split] else count.stratum
            self._offer(unit.source, count.split, stratum, offers[count.split] * count.copies)
        if self._entities:
            self._entities.add(unit, {split: _as_pieces(offer) for split, offer in offers.items()})
        if stored := cached.array("measures", MEASURE):
            self.measures.append(SpanMeasures(unit.key, stored, cached.result.measures))
        if is_uniform:
            self.spans.append(Span(unit.source, unit.start, unit.stop))
        else:
            self.spans.append(Span(unit.source, unit.start, unit.stop, unit.key, cached.array("labels", LABEL)))

    def of_split(self, generation: int, name: str) -> Supply:
        """What the sources of one generation bring to a split, in the order in which the files are to be used."""
        config, split = self._config, list(self._splits).index(name)
        shuffles_files = config.file_order == "shuffled" and config.shuffle_of(self._splits[name]) == "ranges"
        supply: Supply = PackedDict()
        for group in config.groups:
            for stratum, offers in sorted((self._offers[generation, split, group] or {"": bytearray()}).items()):
                pieces = self._entities.pieces(generation, split, group) if self._entities else _as_pieces(offers)
                supply[group, stratum] = self._shuffle_files(pieces) if shuffles_files else pieces
        return supply

    def _shuffle_files(self, pieces: Pieces) -> Pieces:
        """Sort the pieces by a hash of their files' identities. Files that share an entity stay together."""
        spans, which = np.unique(pieces["span"], return_inverse=True)
        hashes = [
            keyed.salt_for(self._config.seed, "files", *self.spans[span].source.identity) for span in spans.tolist()
        ]
        sort_keys = np.array(hashes, np.uint64)[which]
        if self._entities and len(pieces):
            may_move = starts_run(sort_keys) & starts_run(pieces["entity"])
            sort_keys = sort_keys[may_move][may_move.cumsum() - 1]  # The others follow the piece before them.
        return pieces[sort_keys.argsort(kind="stable")]

    def entity_name(self, piece: Pieces) -> str:
        """The value and the place of a piece's entity, for a message."""
        assert self._entities
        return self._entities.name_of(self.spans[int(piece["span"])].source.group, int(piece["entity"]))


def _refuse_many_copies(scans: ScanIndex) -> None:
    """Each copy of a label's rows is a piece of the plan."""
    pieces = sum(count.copies - 1 for unit in scans.units for count in scans.records[unit.key].result.labels)
    if pieces > MAX_REPEATED_PIECES:
        raise InputError(
            f"upsample would bring the plan to {pieces:,} repeats of parts of files, and the limit is "
            f"{MAX_REPEATED_PIECES:,}. Lower reweight.max_repeats."
        )


def _as_pieces(offers: bytes | bytearray) -> Pieces:
    fields = np.frombuffer(offers, _OFFER)
    return whole_pieces(fields["span"], fields["label"], fields["rows"])
