"""Adding up what the export jobs have counted: salt's `norm_dict.yaml` and `class_dict.yaml`, and warnings."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import yaml

from shardmix import units
from shardmix.columns.statistics import Moments
from shardmix.formats import messages
from shardmix.model.exports import DatasetCounts, ExportDataset

_DIGITS = 9  # More than salt's float32 has, and few enough to hide how different processors round their sums.
_FLOAT32 = np.finfo(np.float32)


@dataclass
class Totals:
    """The counts of one dataset in all files. `moments` and `classes` are only of those that salt trains on."""

    dataset: ExportDataset
    entries: Counter[str] = field(default_factory=Counter)  # by split
    cut: Counter[str] = field(default_factory=Counter)
    nulls: Counter[str] = field(default_factory=Counter)  # by field
    moments: dict[str, Moments] = field(init=False)
    classes: dict[str, Counter[int]] = field(init=False)

    def __post_init__(self) -> None:
        self.moments = {each.name: Moments() for each in self.dataset.fields if not each.classes}
        self.classes = {each.name: Counter() for each in self.dataset.fields if each.classes}

    def add(self, counts: DatasetCounts, split: str, is_trained_on: bool) -> None:
        self.entries[split] += counts.entries
        self.cut[split] += counts.cut
        self.nulls.update(counts.nulls)
        if is_trained_on:
            for name, summary in counts.statistics.items():
                self.moments[name].merge(Moments.of(summary))
            for name, by_class in counts.classes.items():
                self.classes[name].update(dict(enumerate(by_class)))


def texts(totals: list[Totals]) -> dict[str, str]:
    """The two files, by name."""
    norms = {each.dataset.name: {name: _norm(moments) for name, moments in each.moments.items()} for each in totals}
    weights = {
        each.dataset.name: {name: _class_weights(counts) for name, counts in each.classes.items()} for each in totals
    }
    return {
        "norm_dict.yaml": yaml.safe_dump(norms, sort_keys=False),
        "class_dict.yaml": yaml.safe_dump(weights, sort_keys=False),
    }


def _spread(moments: Moments) -> float | None:
    """The standard deviation, or None where salt would refuse it: if it is 0 or not finite as a float32."""
    if moments.min == moments.max:
        return None
    std = float(np.sqrt(moments.squares / moments.count))
    return std if float(_FLOAT32.tiny) <= std <= float(_FLOAT32.max) else None


def _norm(moments: Moments) -> dict[str, float]:
    mean = moments.mean if abs(moments.mean) <= float(_FLOAT32.max) else 0.0
    return {"mean": float(f"{mean:.{_DIGITS}g}"), "std": float(f"{_spread(moments) or 1:.{_DIGITS}g}")}


def _class_weights(counts: Counter[int]) -> list[float]:
    """salt needs a weight for every class, so one without entries gets that of the largest."""
    largest = max(counts.values())
    return [float(np.round(largest / count, 2)) if count else 1.0 for _, count in sorted(counts.items())]


def warnings(totals: Totals) -> list[str]:
    dataset, found = totals.dataset, []
    if cut := totals.cut.total():
        found.append(
            f"length: {dataset.length} cuts off {cut:,} of the {cut + totals.entries.total():,} valid entries of "
            f"'{dataset.name}'. The Parquet shards have them all."
        )
    if totals.nulls:
        lists = " A list that is null has no entries." if dataset.length else ""
        found.append(
            f"'{dataset.name}' has {units.count(totals.nulls.total(), 'null')}, in "
            f"{messages.quoted(list(totals.nulls))}. A float that is null is written as NaN.{lists}"
        )
    if flat := [name for name, moments in totals.moments.items() if _spread(moments) is None]:
        found.append(
            f"norm_dict.yaml has std: 1 for {messages.quoted(flat)} of '{dataset.name}', whose values are all the "
            "same, or have no finite spread."
        )
    for label in dataset.fields:
        if empty := [name for number, name in enumerate(label.classes) if not totals.classes[label.name][number]]:
            found.append(
                f"class_dict.yaml has the weight 1 for {messages.quoted(empty)} of '{label.origin}', which training "
                "never sees."
            )
    return [f"export.hdf5: {warning}" for warning in found]
