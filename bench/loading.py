"""`ShardDataset` beside Hugging Face streaming: `loading.py REPEATS`."""

import os
import statistics
import sys
import time
from collections.abc import Callable
from itertools import islice

import datasets_on_disk as data
from measure import DATA, OUTPUT, shardmix, table
from shardmix.torch import ShardDataset


def seconds(action: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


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
    batches(int(sys.argv[1]))
