"""`ShardDataset` beside weaver's loader and Hugging Face streaming, and on a slow server: `batches.py REPEATS`."""

import json
import os
import shutil
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from torch.utils.data import DataLoader
from weaver.utils.dataset import SimpleIterDataset

import datasets_on_disk as data
import serving
from measure import DATA, OUTPUT, shardmix, table
from shardmix.run import demo
from shardmix.torch import ShardDataset

BATCH, WIDTH, ROWS = 512, 128, 200_000
Batches = Callable[[], Iterable[object]]


def _seconds(ways: dict[str, Batches], repeats: int) -> dict[str, float]:
    """Medians of whole passes, in turns. The first turn only warms the cache and compiles weaver's kernels."""
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(repeats + 1):
        for name, way in ways.items():
            started = time.perf_counter()
            for _ in way():
                pass
            times[name].append(time.perf_counter() - started)
    return {name: statistics.median(own[1:]) for name, own in times.items()}


def _weaver(files: list[Path], names: list[str], pad_mode: str, **options: object) -> DataLoader:
    """weaver's loader for the same columns, with no standardisation, selection or weights."""
    inputs = {"part": {"length": WIDTH, "pad_mode": pad_mode, "vars": [[name, None] for name in names]}}
    labels = {"type": "custom", "value": {"label": "jet_label"}}
    (path := DATA / f"{pad_mode}.yaml").write_text(json.dumps({"inputs": inputs, "labels": labels}))
    return DataLoader(SimpleIterDataset({"all": list(map(str, files))}, str(path), BATCH, **options), BATCH)


def rates(files: list[Path], names: list[str], repeats: int) -> None:
    import datasets

    ours = partial(ShardDataset, OUTPUT, columns=[*names, "jet_label"], pad_to=WIDTH)
    for mode in ("constant", "wrap"):
        first = next(iter(ours(shuffle=False, pad_mode=mode)))
        theirs = next(iter(_weaver(files, names, mode, for_training=False, fetch_by_files=True, fetch_step=1)))
        np.testing.assert_array_equal(np.stack([first[name] for name in names], axis=1), theirs[0]["part"])
    ways: dict[str, Batches] = {
        "`ShardDataset`": ours,
        "`ShardDataset`, `reshuffle=4`": partial(ours, reshuffle=4),
        '`ShardDataset`, `pad_mode="wrap"`': partial(ours, pad_mode="wrap"),
        "weaver's loader, a shard at a time": partial(
            _weaver, files, names, "constant", fetch_by_files=True, fetch_step=1
        ),
        "The same with `pad_mode: wrap`": partial(_weaver, files, names, "wrap", fetch_by_files=True, fetch_step=1),
    }
    found = {name: ROWS / seconds for name, seconds in _seconds(ways, repeats).items()}
    stream = datasets.load_dataset(str(files[0].parents[1]), split="train", streaming=True).with_format("numpy")
    (seconds,) = _seconds({"": lambda: islice(stream.iter(BATCH), 20)}, repeats).values()
    found["Hugging Face streaming, 20 NumPy batches, not padded"] = 20 * BATCH / seconds
    rows: list[list[object]] = [
        [name, f"{rate:,.0f}", f"{rate / found['`ShardDataset`']:.2f}"] for name, rate in found.items()
    ]
    table(f"An epoch of {ROWS:,} jets in one process", ["Reader", "Rows a second", "Ratio"], rows)


def neighbours() -> None:
    rows: list[list[object]] = []
    for reshuffle in (0, 4):
        dataset, epochs = ShardDataset(OUTPUT, columns=["uid"], reshuffle=reshuffle, drop_last=False), []
        for epoch in range(2):
            dataset.set_epoch(epoch)
            epochs.append(np.concatenate([batch["uid"] for batch in dataset]))
        first, second = (set(map(frozenset, pairwise(order.tolist()))) for order in epochs)
        batches = np.array([order.argsort() // BATCH for order in epochs])  # of each row
        pairs = [np.unique(each, axis=1, return_counts=True)[1] for each in (batches, batches[:1])]
        again, once = (counts @ (counts - 1) for counts in pairs)
        rows.append([reshuffle, f"{len(first & second) / len(first):.3%}", f"{again / once:.2%}"])
    table("Pairs of rows that recur in the next epoch", ["`reshuffle`", "Adjacent", "In one batch"], rows)


def overlap(files: list[Path], names: list[str], repeats: int) -> None:
    """The server goes by the last name of an address, so one folder of links can stand for an upload."""
    shutil.rmtree(folder := DATA / "upload", ignore_errors=True)
    folder.mkdir()
    manifest = json.loads((path := files[0].parents[1] / "manifest.json").read_text())
    pointer = {"format_version": 1, "version": manifest["version"], "versions": [manifest["version"]]}
    (folder / "current.json").write_text(json.dumps(pointer))
    (folder / path.name).symlink_to(path)
    for shard, file in zip(manifest["splits"]["train"]["shards"], files, strict=True):
        (folder / f"{shard['sha256']}.parquet").symlink_to(file)

    def train(output: Path | str, step: float) -> Iterable[object]:
        return (time.sleep(step) for _ in islice(ShardDataset(output, columns=names, pad_to=WIDTH), 120))

    with serving.served(folder, delay=0.02) as server:
        url = f"{server.url}/bucket/data"
        ways: dict[str, Batches] = {
            "From the disk, with steps of 20 ms": partial(train, OUTPUT, 0.02),
            "From the server, with no steps": partial(train, url, 0),
            "From the server, with steps of 20 ms": partial(train, url, 0.02),
        }
        rows: list[list[object]] = [[name, f"{seconds:.2f}"] for name, seconds in _seconds(ways, repeats).items()]
    table("120 batches, with 20 ms added to each request", ["Case", "Seconds"], rows)


if __name__ == "__main__":
    os.environ.update(HF_HUB_OFFLINE="1", HF_HOME=str(DATA / "huggingface"))
    demo.write_missing(DATA / "four", ROWS // 4, dict(zip(data.GROUPS, (2, 1, 1), strict=True)))
    shardmix(DATA / "four", 4, columns=["part_*", "jet_*", "uid"])
    shards = sorted((OUTPUT / "current").resolve().glob("train/*.parquet"))
    columns = [name for name in pq.read_schema(shards[0]).names if name.startswith("part_")]
    rates(shards, columns, int(sys.argv[1]))
    neighbours()
    overlap(shards, columns, int(sys.argv[1]))
