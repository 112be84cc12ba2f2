"""The order of the rules, and the part of them that Snakemake's options force or leave out."""

from collections.abc import Collection
from dataclasses import dataclass

# A rule comes after all those with a lower number.
RULES = {
    "digest": 0,
    "ingest": 1,
    "transform": 2,
    "dedupe": 3,
    "scan": 4,
    "keys": 5,
    "plan": 6,
    "mix": 7,
    "deal": 7,
    "gather": 8,
    "export": 9,
    "tally": 10,
    "publish": 11,
    "upload": 12,
}
_BEYOND = max(RULES.values()) + 1


@dataclass(frozen=True)
class Scope:
    """By default every rule runs, and does only the work that is missing."""

    redo_from: int = _BEYOND
    stop_at: int = _BEYOND

    @classmethod
    def of(cls, forced: Collection[str] = (), until: Collection[str] = (), omitted: Collection[str] = ()) -> "Scope":
        """As in Snakemake, forcing or omitting a rule does the same to all that follow it."""
        after_until = 1 + max(map(RULES.__getitem__, until), default=_BEYOND)
        first_omitted = min(map(RULES.__getitem__, omitted), default=_BEYOND)
        return cls(min(map(RULES.__getitem__, forced), default=_BEYOND), min(after_until, first_omitted))

    def redoes(self, rule: str) -> bool:
        return RULES[rule] >= self.redo_from and self.runs(rule)

    def runs(self, rule: str) -> bool:
        """The rules of a deep check have no place in the order, and always run."""
        return RULES.get(rule, -1) < self.stop_at
