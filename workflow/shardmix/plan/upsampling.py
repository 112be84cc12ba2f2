"""How many rows `mode: upsample` takes from each bin, so that every class gets the target's shape.

The rows of one split lie in pools. A pool is a class or, where groups have weights, one group's part of a class. Each
pool first gets its size, and that is then spread over its bins.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from shardmix.errors import InputError
from shardmix.plan import quotas
from shardmix.plan.allocate import apportion
from shardmix.plan.keyed import Ints

Floats = NDArray[np.float64]
_FITTING_ROUNDS = 200
_TINY = 1e-100  # No bin's share falls to 0, so any bin can make up for others.


@dataclass(frozen=True)
class Pool:
    name: str  # of the class
    group: str | None  # None where the groups have no weights
    available: Ints  # its rows in each bin

    @property
    def owner(self) -> str:
        """The group or class whose weight it counts towards."""
        return self.name if self.group is None else self.group

    def __str__(self) -> str:
        return f"the class '{self.name}'" + ("" if self.group in (None, self.name) else f" of the group '{self.group}'")


@dataclass(frozen=True)
class Wish:
    """What the config asks of one split."""

    split: str
    target: str | None  # a class, or None for a flat shape
    weights: Mapping[str, Fraction]  # of the pools' owners
    total_rows: int | None  # None for the most at which no owner gives more rows than it has
    max_repeats: int


@dataclass(frozen=True)
class Allotment:
    rows: list[Ints]  # for each pool, the rows that each bin gives, with repeats
    off_shape: dict[str, float]  # for each class, the share of its rows that lie in other bins than the target's would


def allot(wish: Wish, pools: Sequence[Pool]) -> Allotment:
    """Decide the rows of every bin. Every class, and every owner, must have a pool."""
    available = np.array([pool.available for pool in pools])
    in_mix = _in_mix(wish, pools, available)
    names = np.array([pool.name for pool in pools], object)
    shape = np.ones(available.shape[1]) if wish.target is None else in_mix[names == wish.target].sum(axis=0)
    usable = available * (shape > 0)
    _refuse_empty(wish, pools, usable.sum(axis=1))
    sizes = np.array(_sizes(wish, pools, usable.sum(axis=1).tolist()))
    exact, off_shape = np.zeros(available.shape), {}
    for name in dict.fromkeys(names):
        own = np.flatnonzero((names == name) & (sizes > 0))
        for number, ideal in zip(own.tolist(), _fitted(in_mix[own] * (shape > 0), shape, sizes[own]), strict=True):
            exact[number] = _capped(ideal, usable[number] * wish.max_repeats, sizes[number], wish, pools[number])
        # A flat shape asks nothing of the bins that a class leaves empty.
        asked = shape * available[names == name].any(axis=0) if wish.target is None else shape
        given = exact[own].sum(axis=0)
        off_shape[name] = float((given - asked * given.sum() / asked.sum()).clip(0).sum() / max(1, given.sum()))
    return Allotment([_rounded(*each) for each in zip(exact, usable * wish.max_repeats, sizes, strict=True)], off_shape)


def _in_mix(wish: Wish, pools: Sequence[Pool], available: Ints) -> Floats:
    """The pools' histograms, scaled as they would be in a mix by the weights alone."""
    rows = dict.fromkeys(wish.weights, 0)
    for pool in pools:
        rows[pool.owner] += int(pool.available.sum())
    factors = [float(wish.weights[pool.owner] / max(1, rows[pool.owner])) for pool in pools]
    return np.asarray(available * np.array(factors)[:, None])


def _refuse_empty(wish: Wish, pools: Sequence[Pool], usable: Ints) -> None:
    filled = [pool for pool, rows in zip(pools, usable, strict=True) if rows]
    classes, owners = {pool.name for pool in filled}, {pool.owner for pool in filled}
    # Without rows of the target no class has any, so the target is named first.
    named = dict.fromkeys([*([wish.target] if wish.target else []), *(pool.name for pool in pools)])
    empty = [("class", name) for name in named if name not in classes]
    empty += [("group", name) for name in wish.weights if name not in owners]
    if empty:
        kind, name = empty[0]
        shared = f" that '{wish.target}' also fills" if wish.target and owners else ""
        raise InputError(
            f"reweight: the {kind} '{name}' has no rows of '{wish.split}' in the bins{shared}. Check the classes and "
            "the bins, or make the split natural: true."
        )


def _sizes(wish: Wish, pools: Sequence[Pool], usable: list[int]) -> list[int]:
    """Share the total among the owners by weight, and each one's rows among its pools by what those have."""
    members = {owner: [n for n, pool in enumerate(pools) if pool.owner == owner] for owner in wish.weights}
    supplies = {owner: sum(usable[n] for n in own) for owner, own in members.items()}
    total = int(quotas.most_without_repeats(supplies, wish.weights)) if wish.total_rows is None else wish.total_rows
    sizes = [0] * len(pools)
    for own, rows in zip(members.values(), apportion(total, list(wish.weights.values())), strict=True):
        for number, size in zip(own, apportion(rows, [usable[n] for n in own]), strict=True):
            sizes[number] = size
    return sizes


def _fitted(histograms: Floats, shape: Floats, sizes: Ints) -> Floats:
    """Scale the histograms of one class's pools, so that they have these sizes and together the shape.

    This is iterative proportional fitting. Where both cannot hold, the sizes do.
    """
    filled, fitted = histograms > 0, histograms.copy()
    for _ in range(_FITTING_ROUNDS if len(sizes) > 1 else 1):
        together = fitted.sum(axis=0)
        fitted *= np.divide(shape, together, out=np.zeros_like(shape), where=together > 0)
        fitted *= (sizes / fitted.sum(axis=1))[:, None]
        fitted[filled] = fitted[filled].clip(_TINY)
    return fitted


def _capped(ideal: Floats, caps: Ints, size: int, wish: Wish, pool: Pool) -> Floats:
    """Hold each bin to its cap, and raise the others in proportion until there are `size` rows again."""
    if (most := int(caps.sum())) < size:
        raise InputError(
            f"reweight: '{wish.split}' asks for {size:,} rows of {pool}, which can give {most:,} with max_repeats: "
            f"{wish.max_repeats}. Lower total_rows or that weight, or raise reweight.max_repeats."
        )
    order = np.flatnonzero(caps)
    order = order[(caps[order] / ideal[order]).argsort(kind="stable")]  # the order in which the bins reach their caps
    # If the bins before one are at their caps, this is the factor on it and on those after it.
    factors = (size - (caps[order].cumsum() - caps[order])) / ideal[order][::-1].cumsum()[::-1]
    fitting = np.flatnonzero(factors * ideal[order] <= caps[order])
    return np.minimum(ideal * factors[fitting[0]], caps) if len(fitting) else caps.astype(np.float64)


def _rounded(exact: Floats, caps: Ints, size: int) -> Ints:
    """Round down, and give the rows that are left to the bins with the largest remainders."""
    rows = exact.astype(np.int64)
    remainders = np.where(rows < caps, exact - rows, -1)
    rows[(-remainders).argsort(kind="stable")[: size - rows.sum()]] += 1
    return rows
