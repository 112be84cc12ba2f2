"""The config's `reweight`, with the checks that need no other part."""

import math
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from shardmix.config.base import ConfigSection, refuse
from shardmix.config.bins import Edges
from shardmix.config.values import Count, Exact, Share, Text

MAX_REPEATS = 1000
_ONLY_FOR_WEAVER = ("threshold", "outside", "base_weight", "table")


def _finite(weights: list[float]) -> list[float]:
    refuse(not all(0 <= weight < 1e38 for weight in weights), "should be finite numbers that are not negative")
    return weights


class Reweight(ConfigSection):
    classes: dict[Text, Text] | None = None
    """Class names and their SQL conditions. By default each group is a class."""
    bins: dict[Text, Edges]
    """One to three columns, each with a list of edges, a [range](#a-range-of-bins) or a list of ranges. A bin holds its
    lower edge, and the last its upper one too."""
    target: Text = "flat"
    """`flat`, or the class whose shape the others take."""
    mode: Literal["column", "resample", "upsample"] = "column"
    """`column` adds a column of weights. `resample` keeps each row with its weight as the probability. `upsample` takes
    as many rows of each bin as the target's shape asks for, and repeats rows where there are too few."""
    column: Text = "_weight"
    """The name of the column of weights. weaver cannot read a name that starts with `_`."""
    class_weights: dict[Text, Share] = Field({})
    """The relative total weight of classes, or under `upsample` their size. A class that is not named has 1."""
    max_weight: Share | None = None
    """Caps a row's weight at this multiple of the mean weight of its class."""
    max_repeats: Annotated[Count, Field(le=MAX_REPEATS)] = 10
    """Under `upsample`, no row is written more often than this."""
    method: Literal["plain", "weaver"] = "plain"
    """`plain` gives exactly the target's shape. `weaver` gives the weights that weaver would, which spare thin bins."""
    threshold: Exact = 10  # type: ignore[assignment]
    """For `weaver`: the percentage of a class's bins whose weights are capped. It is `reweight_threshold` there."""
    outside: Literal["zero", "edge"] = "zero"
    """For `weaver`: a row outside the bins weighs 0, or as much as one in the nearest bin. `edge` is
    `reweight_discard_under_overflow: false` there."""
    base_weight: Text | None = None
    """For `weaver`: an SQL expression that weights the histograms and the rows. It is `reweight_basewgt` there."""
    table: dict[Text, Annotated[list[float], AfterValidator(_finite)]] | None = None
    """For `weaver`: each class's weights, to be used as they are. They are flat, with the last column of `bins`
    fastest. It is `reweight_hists` there."""

    @model_validator(mode="after")
    def _check_bins(self) -> Self:
        refuse(not 1 <= len(self.bins) <= 3, "bins takes one to three columns")
        count = math.prod(len(edges) - 1 for edges in self.bins.values())
        for name, weights in (self.table or {}).items():
            refuse(len(weights) != count, f"table has {len(weights):,} weights for '{name}', and {count:,} bins")
        return self

    @model_validator(mode="after")
    def _check_method(self) -> Self:
        if self.method == "weaver":
            refuse(not 0 <= self.threshold <= 100, "threshold is a percentage, from 0 to 100")
            refuse(self.max_weight, "method: weaver caps weights by its threshold: remove max_weight")
        else:
            for name in _ONLY_FOR_WEAVER:
                refuse(self._differs_from_default(name), f"{name} needs method: weaver")
        return self

    @model_validator(mode="after")
    def _check_mode(self) -> Self:
        has_no_column = self.mode != "column" and self._differs_from_default("column")
        refuse(has_no_column, f"mode: {self.mode} adds no column of weights: remove column")
        if self.mode == "upsample":
            refuse(self.method == "weaver", "mode: upsample uses no weights: remove method, or choose another mode")
            refuse(self.max_weight, "mode: upsample uses no weights: give max_repeats instead of max_weight")
        else:
            refuse(self._differs_from_default("max_repeats"), "max_repeats needs mode: upsample")
        return self

    def _differs_from_default(self, name: str) -> bool:
        """A manifest lists every setting, so one that is given with its default must pass."""
        return bool(getattr(self, name) != type(self).model_fields[name].default)
