"""The second job of a deep check: comparing the hashes of the sources' rows with the shards'."""

from bisect import bisect_left
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmix import disk
from shardmix.plan.keyed import Ints
from shardmix.specs import Context
from shardmix.verify.work import EXAMPLES, RECORD, CompareWork


def compare(work: CompareWork, context: Context) -> None:
    files = [name for path in work.folder.glob("hash-*.json") for name in disk.read_json(path)["files"]]
    least, most = (np.array([*(getattr(a, end) for a in work.allowances), 1]) for end in ("least", "most"))
    found: dict[str, Any] = {"lost": 0, "surplus": 0, "lost_at": [], "surplus_at": [], "groups": []}
    composition: Counter[tuple[int, int]] = Counter()
    for share in work.shares:
        records = np.concatenate([np.zeros(0, RECORD), *(_share(work.folder / name, share, work.of) for name in files)])
        if len(records):
            composition.update(_compare(records[records["hash"].argsort()], least, most, work.groups, found))
        context.advance()
    found["groups"] = [[*pair, count] for pair, count in composition.items()]
    disk.write_json(work.folder / f"compare-{work.shares.start}.json", found)


def _share(path: Path, share: int, shares: int) -> NDArray[Any]:
    records = np.load(path, mmap_mode="r")
    low, high = (
        bisect_left(records, (edge << 64) // shares, key=lambda r: int(r["hash"])) for edge in (share, share + 1)
    )
    return np.array(records[low:high])


def _compare(
    records: NDArray[Any], least: Ints, most: Ints, groups: list[int], found: dict[str, Any]
) -> dict[Any, int]:
    """Compare as multisets. Gives the rows of each (shard, group), where a row's values tell its group."""
    new = np.append(True, records["hash"][1:] != records["hash"][:-1])
    starts, which, stored = np.flatnonzero(new), new.cumsum() - 1, records["origin"] < 0
    count = np.add.reduceat(stored, starts, dtype=np.int64)
    low, high = (np.add.reduceat(bound[records["kind"]] * ~stored, starts) for bound in (least, most))
    for name, excess, side in (("lost", low - count, ~stored), ("surplus", count - high, stored)):
        found[name] += int(excess.clip(0).sum())
        examples = records[side & (excess > 0)[which]][: EXAMPLES - len(found[f"{name}_at"])]
        found[f"{name}_at"] += examples[["origin", "row"]].tolist()
    group = np.array(groups, np.int32)[records["origin"].clip(0)]
    first = np.minimum.reduceat(np.where(stored, len(groups) + max(groups), group), starts)
    sure = stored & (first == np.maximum.reduceat(np.where(stored, -1, group), starts))[which]
    width = max(groups) + 1
    pairs, counts = np.unique(
        ~records["origin"][sure].astype(np.int64) * width + first[which[sure]], return_counts=True
    )
    return {divmod(pair, width): rows for pair, rows in zip(pairs.tolist(), counts.tolist(), strict=True)}
