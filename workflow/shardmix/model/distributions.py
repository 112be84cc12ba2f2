"""How the written rows are distributed, by split and class. Tally jobs count them, and the report shows them.

A row counts as often as it is written. Its weight is that in the column of weights, or 1 where there is none.
"""

from dataclasses import dataclass

import numpy as np

NO_CLASS_NAME = "(no class)"


@dataclass(frozen=True)
class Total:
    """Some rows, taken together."""

    rows: int
    weight: float  # the sum of their weights
    # The sum of their squared weights. A row's copies are not independent, and count as one with all their weight.
    squares: float


@dataclass(frozen=True)
class BinCounts:
    """The rows of one class over some bins. Each array has the field of `Total` for each bin."""

    rows: np.ndarray
    weight: np.ndarray
    squares: np.ndarray
    below: int  # rows under the lowest edge
    above: int  # rows over the highest edge
    missing: int  # rows with a null or a NaN


@dataclass(frozen=True)
class Histogram:
    edges: list[float]  # the same in every split. A bin holds its lower edge, and the last its upper one too.
    classes: dict[str, BinCounts]


@dataclass(frozen=True)
class SplitDistributions:
    """Every mapping by class has the same keys: the classes of `reweight`, or else the groups, in the config's order.

    `NO_CLASS_NAME` comes last, in the splits that have such rows.
    """

    classes: dict[str, Total]
    histograms: dict[str, Histogram]  # for each column of the config's `histograms`
    binned: dict[str, Histogram]  # for each column of `reweight.bins`, unless those have too many bins to count
    # The column of weights, if there is one. The edges have equal ratios, and the rows that weigh 0 are `below`.
    weights: Histogram | None


# By split. It is empty unless the config has `reweight` or `histograms`.
Distributions = dict[str, SplitDistributions]
