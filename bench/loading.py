"""`shardmix.load` beside NumPy, and `ShardDataset` beside Hugging Face streaming: `loading.py REPEATS`."""

import os
import statistics
import sys
import time
from collections.abc import Callable
from itertools import islice

import numpy as np

import datasets_on_disk as data
from measure import DATA, OUTPUT, shardmix, table
from shardmix import load
from shardmix.torch import ShardDataset


def seconds(action: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


def many_files(repeats: int) -> None:
    (folder := DATA / "npy").mkdir(exist_ok=True)
    lengths = np.random.default_rng(0).permutation(np.geomspace(100, 100_000, 1000)).astype(int)
    paths = [folder / f"f{index}.npy" for index in range(len(lengths))]
    for path, length in zip(paths, lengths, strict=True):
        if not path.exists():
            np.save(path, np.ones((length, 16), np.float32))
    rows: list[list[object]] = []
    for world in (1, 4, 16, 64):
        heaviest = [
            max(
                load(folder, rank=rank, world_size=world, balance=balance, as_numpy=True).nbytes
                for rank in range(world)
            )
            for balance in ("rows", "files")
        ]
        dealt = max(np.array_split(np.arange(len(paths)), world), key=lambda own: lengths[own].sum())
        ours = seconds(lambda world=world: load(folder, world_size=world, as_numpy=True), repeats)
        theirs = seconds(lambda dealt=dealt: np.concatenate([np.load(paths[index]) for index in dealt]), repeats)
        megabytes = [f"{size / 1e6:.1f}" for size in (*heaviest, 64 * lengths[dealt].sum())]
        rows.append([world, *megabytes, f"{ours:.3f}", f"{theirs:.3f}"])
    headers = ["Ranks", "MB by rows", "MB by file size", "MB by count", "`load`, s", "NumPy by count, s"]
    table("The heaviest rank, for 1,000 npy files", headers, rows)


def batches(repeats: int) -> None:
    os.environ.update(HF_HUB_OFFLINE="1", HF_HOME=str(DATA / "huggingface"))
    import datasets

    shardmix(data.copies("scale1", dict.fromkeys(data.GROUPS, 1)), 3, columns=["part_*", "jet_*"])
    stream = datasets.load_dataset(str((OUTPUT / "current").resolve()), split="train", streaming=True)
    ways = {
        "`ShardDataset`, padded tensors": lambda: ShardDataset(OUTPUT),
        "Hugging Face streaming, NumPy batches, not padded": lambda: stream.with_format("numpy").iter(512),
        "Hugging Face streaming, tensors, not padded": lambda: stream.with_format("torch").iter(512),
    }
    rates = {name: 512 * 40 / seconds(lambda way=way: list(islice(way(), 40)), repeats) for name, way in ways.items()}
    table(
        "Reading 40 batches of 512 jets in one process",
        ["Reader", "Rows a second"],
        [[n, f"{r:,.0f}"] for n, r in rates.items()],
    )


if __name__ == "__main__":
    many_files(int(sys.argv[1]))
    batches(int(sys.argv[1]))
