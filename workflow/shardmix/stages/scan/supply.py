"""From the scans to the pieces that the planner can draw from."""

from collections import defaultdict

import numpy as np

from shardmix.model.scan_results import LABEL
from shardmix.model.scan_rules import MAX_STRATA, ScanUnit, too_many_strata
from shardmix.model.sources import Source, Span
from shardmix.plan import keyed
from shardmix.plan.section import Supply
from shardmix.plan.streams import Pieces, whole_pieces
from shardmix.stages.scan.entity_runs import EntityRuns
from shardmix.stages.scan.index import ScanIndex


class RowSupply:
    def __init__(self, scans: ScanIndex) -> None:
        self._config = config = scans.config
        self._splits = config.all_splits
        self.spans: list[Span] = []
        # (generation, split, group) → stratum → (span, label, rows)
        self._offers: dict[tuple[int, int, str], dict[str, list[tuple[int, int, int]]]] = defaultdict(dict)
        self._entities = EntityRuns(scans) if config.keep_together else None
        for unit in scans.units:
            if unit.key:
                self._add_scanned(unit, scans)
                continue
            for split, rule in enumerate(unit.rules.splits):
                if rule.rows and rule.rows[0] < rule.rows[1]:
                    self._offer(unit.source, split, "", 0, rule.rows[1] - rule.rows[0])
                    self.spans.append(Span(unit.source, *rule.rows))
        if len({stratum for strata in self._offers.values() for stratum in strata}) > MAX_STRATA:
            raise too_many_strata(str(config.stratify))
        if self._entities:
            self._entities.check()

    def _offer(self, source: Source, split: int, stratum: str, label: int, rows: int) -> None:
        offers = self._offers[source.generation, split, source.group]
        offers.setdefault(stratum, []).append((len(self.spans), label, rows))

    def _add_scanned(self, unit: ScanUnit, scans: ScanIndex) -> None:
        record = scans.records[unit.key]
        alike = [rows for *_, rows in record.result.labels] == [unit.stop - unit.start]
        labels = {}
        for label, (split, stratum, rows) in enumerate(record.result.labels, 1):
            labels[split] = (0 if alike else label), rows
            self._offer(unit.source, split, stratum, *labels[split])
        if self._entities:
            self._entities.add(unit, len(self.spans), labels)
        stored = None if alike else record.array("labels", LABEL)
        self.spans.append(Span(unit.source, unit.start, unit.stop, "" if alike else unit.key, stored))

    def stock(self, generation: int, name: str) -> Supply:
        """What the sources of one generation bring to a split, in the order of the files."""
        split = list(self._splits).index(name)
        shuffled = self._config.file_order == "shuffled" and self._config.shuffle_of(self._splits[name]) == "ranges"
        stock = {}
        for group in self._config.groups:
            for stratum, offers in sorted((self._offers[generation, split, group] or {"": []}).items()):
                if self._entities:
                    pieces = self._entities.pieces(generation, split, group)
                else:
                    pieces = whole_pieces(*np.array(offers, np.int64).reshape(-1, 3).T)
                stock[group, stratum] = self._shuffle_files(pieces) if shuffled else pieces
        return stock

    def _shuffle_files(self, pieces: Pieces) -> Pieces:
        """Files that share an entity stay together."""
        spans, which = np.unique(pieces["span"], return_inverse=True)
        salts = [keyed.key(self._config.seed, "files", *self.spans[span].source.identity) for span in spans.tolist()]
        places = np.array(salts, np.uint64)[which]
        if self._entities and len(pieces):
            free = np.append(True, (places[1:] != places[:-1]) & (pieces["entity"][1:] != pieces["entity"][:-1]))
            places = places[free][free.cumsum() - 1]
        return pieces[places.argsort(kind="stable")]

    def published_entity(self, piece: Pieces) -> str:
        assert self._entities
        return self._entities.name_of(self.spans[int(piece["span"])].source.group, int(piece["entity"]))
