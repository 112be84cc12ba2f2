"""The deep check of `mode: upsample`: how often a row may be written follows from its class and bin.

The manifest says how many rows each bin has and gives. The check counts both afresh, and makes sure that a bin's copies
are spread evenly over its rows. It does not ask which rows were drawn for the copies that are left over.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shardmix import units
from shardmix.config.model import Config
from shardmix.model.manifest import Manifest, UpsampledRows
from shardmix.plan.keyed import Ints
from shardmix.stages.verify.findings import Findings, HashFindings, RowFindings


@dataclass(frozen=True)
class BinAllowances:
    """An allowance for each bin of each entry of the manifest's `upsampled`. They lie end to end."""

    first: int  # the number of the first, which follows those of the groups
    starts: dict[tuple[str, str | None], Ints]  # by split and group, where each class's bins start, or -1
    available: Ints
    rows: Ints
    max_repeats: int

    @classmethod
    def of(cls, config: Config, manifest: Manifest, first: int) -> "BinAllowances | None":
        if not (config.reweight and config.upsamples and manifest.reweight):
            return None
        names, entries = list(manifest.reweight.classes), manifest.reweight.upsampled
        starts: dict[tuple[str, str | None], Ints] = {}
        for number, entry in enumerate(entries):
            own = starts.setdefault((entry.split, entry.group), np.full(len(names), -1))
            own[names.index(entry.name)] = number * len(entry.rows)
        available = np.array([entry.available for entry in entries], np.int64).ravel()
        rows = np.array([entry.rows for entry in entries], np.int64).ravel()
        return cls(first, starts, available, rows, config.reweight.max_repeats)

    @property
    def least(self) -> Ints:
        result: Ints = self.rows // self.available.clip(1)
        return result

    @property
    def most(self) -> Ints:
        result: Ints = np.minimum(-(-self.rows // self.available.clip(1)), self.max_repeats)
        return result

    def numbers(self, split: str, group: str, classes: Ints, bins: Ints, otherwise: int) -> Ints:
        """The allowance of each of some rows of a group in a split. A row without a bin has `otherwise`."""
        starts = self.starts.get((split, group), self.starts.get((split, None)))
        if starts is None:
            return np.full(len(bins), otherwise)
        has_bin = (classes >= 0) & (bins >= 0) & (starts[classes] >= 0)
        return np.where(has_bin, self.first + starts[classes] + bins, otherwise)

    def count(self, allowances: Ints) -> Ints:
        """How many of these allowances belong to each bin."""
        return np.bincount(allowances[allowances >= self.first] - self.first, minlength=len(self.rows))


def wrong_bins(findings: Findings, manifest: Manifest) -> Iterator[str]:
    """Name a bin of which the sources, or the shards, have another number of rows than the manifest says."""
    if not (entries := manifest.reweight.upsampled if manifest.reweight else []):
        return
    available = np.sum([found.available_in_bins for found in findings.load(HashFindings)], axis=0)
    written = np.sum([found.written_in_bins for found in findings.load(RowFindings)], axis=0)
    for entry, seen, copies in zip(
        entries, available.reshape(len(entries), -1), written.reshape(len(entries), -1), strict=True
    ):
        if len(wrong := np.flatnonzero(seen != entry.available)):
            yield _message("sources", entry, int(wrong[0]), seen, entry.available)
        # Rows whose kept values occur in several bins are not counted, so only an excess is certain.
        if len(wrong := np.flatnonzero(copies > entry.rows)):
            yield _message("shards", entry, int(wrong[0]), copies, entry.rows)


def _message(place: str, entry: UpsampledRows, number: int, seen: Ints, stated: list[int]) -> str:
    group = f" of the group '{entry.group}'" if entry.group else ""
    return (
        f"upsample: the {place} have {units.count(int(seen[number]), 'row')} for '{entry.split}' in bin {number:,} of "
        f"the class '{entry.name}'{group}, and the manifest says {stated[number]:,}"
    )
