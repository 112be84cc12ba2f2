"""What each class has in each split: its rows, its weight and its effective sample size."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from shardmix.model.distributions import Distributions, Total
from shardmix.model.manifest import Manifest, UpsampledRows

_LONG_NAME = 22  # A plot may have to shorten a name with more letters.


@dataclass(frozen=True)
class ClassFigures:
    rows: int
    weight: float
    squares: float  # as in `Total`
    # These three are known only where rows were upsampled.
    available: int | None = None
    unique: int | None = None
    largest_repeat: int | None = None

    @property
    def effective(self) -> float:
        """Kish's effective sample size: so many unweighted, independent rows would give the same errors."""
        return self.weight * (self.weight / self.squares) if self.squares else 0


@dataclass(frozen=True)
class SplitFigures:
    classes: dict[str, ClassFigures]
    total: ClassFigures
    is_weighted: bool
    is_upsampled: bool
    has_repeats: bool  # whether any row is written more than once
    uncounted: int  # rows of published shards that the sources no longer give

    @property
    def has_effective(self) -> bool:
        return self.is_weighted or self.is_upsampled or self.has_repeats


def by_split(manifest: Manifest, distributions: Distributions) -> dict[str, SplitFigures]:
    found = {}
    for name, own in distributions.items():
        upsampled = _upsampled_in(manifest, name)
        classes = {label: _figures(total, upsampled.get(label, [])) for label, total in own.classes.items()}
        total, split = _together(list(classes.values())), manifest.splits[name]
        has_repeats = any(counts.repeats for counts in split.groups.values()) or (total.largest_repeat or 0) > 1
        found[name] = SplitFigures(
            classes, total, bool(own.weights), bool(upsampled), has_repeats, max(0, split.rows - total.rows)
        )
    return found


def _upsampled_in(manifest: Manifest, split: str) -> dict[str, list[UpsampledRows]]:
    """The records of one split, by class."""
    found: dict[str, list[UpsampledRows]] = {}
    for record in manifest.reweight.upsampled if manifest.reweight else ():
        if record.split == split:
            found.setdefault(record.name, []).append(record)
    return found


def _figures(total: Total, records: Sequence[UpsampledRows]) -> ClassFigures:
    if not records:
        return ClassFigures(total.rows, total.weight, total.squares)
    return ClassFigures(
        total.rows,
        total.weight,
        total.squares,
        available=sum(sum(record.available) for record in records),
        unique=sum(record.unique for record in records),
        largest_repeat=max(record.largest_repeat for record in records),
    )


def _together(classes: Sequence[ClassFigures]) -> ClassFigures:
    return ClassFigures(
        sum(own.rows for own in classes),
        sum(own.weight for own in classes),
        sum(own.squares for own in classes),
        sum(own.available or 0 for own in classes),
        sum(own.unique or 0 for own in classes),
        max((own.largest_repeat or 0 for own in classes), default=0),
    )


def labels(names: Iterable[str]) -> dict[str, str]:
    """What plots and tables call each class. Names that may be shortened get a number, which keeps them apart."""
    names = list(names)
    is_numbered = any(len(name) > _LONG_NAME for name in names)
    return {name: f"{number}. {name}" if is_numbered else name for number, name in enumerate(names, 1)}
