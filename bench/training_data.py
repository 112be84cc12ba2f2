"""The generated rows of the training benchmark, and the four ways to read them."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from weaver.utils.dataset import SimpleIterDataset

from measure import DATA, OUTPUT, shardmix
from shardmix.torch import ShardDataset

FILES = {"A": 4, "B": 3, "C": 2}
FILE_ROWS = 8192
ROWS = FILE_ROWS * sum(FILES.values())
SHARDS = 16
BATCH_SIZE = 128  # It divides ROWS, so no way drops a row.
CLASSES = 2 * len(FILES)
FEATURES = ["energy", *(f"x{index}" for index in range(8))]
CENTRES, DRIFTS = np.random.default_rng(0).normal(scale=0.5, size=(2, CLASSES, len(FEATURES) - 1))


@dataclass
class Rows:
    """Rows in the order in which a model gets them. `ids` numbers the training rows from 0."""

    features: torch.Tensor
    labels: torch.Tensor
    ids: torch.Tensor

    @classmethod
    def from_table(cls, table: pa.Table) -> "Rows":
        features = np.column_stack([table[name].to_numpy() for name in FEATURES])
        return cls(
            torch.tensor(features), torch.tensor(table["label"].to_numpy()), torch.tensor(table["id"].to_numpy())
        )


def _generate(group: str, rows: int, first_id: int, random: np.random.Generator) -> pa.Table:
    """Draw rows of a group's two classes, in random order.

    The second class goes from 12% of the rows at the lowest energy to 88% at the highest. The other features are
    Gaussian, around a centre that depends on the class and drifts with the energy.
    """
    energy = random.uniform(-1, 1, rows)
    labels = 2 * list(FILES).index(group) + (random.random(rows) < 1 / (1 + np.exp(-2 * energy)))
    others = random.normal(CENTRES[labels] + energy[:, None] * DRIFTS[labels])
    features = dict(zip(FEATURES, np.vstack([energy, others.T]).astype(np.float32), strict=True))
    return pa.table(features | {"label": labels, "id": first_id + np.arange(rows)})


def write_files(ordered: bool) -> Path:
    """Write the training files. Each has the same rows in both cases, sorted by energy if `ordered`."""
    folder = DATA / ("training_ordered" if ordered else "training_unordered")
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(1)
    groups = [group for group, files in FILES.items() for _ in range(files)]
    for number, group in enumerate(groups):
        table = _generate(group, FILE_ROWS, number * FILE_ROWS, random)
        pq.write_table(table.sort_by("energy") if ordered else table, folder / f"{group}_{number}.parquet")
    return folder


def held_out() -> Rows:
    """Draw new rows, with the groups in the same proportions as in the training files."""
    random = np.random.default_rng(2)
    return Rows.from_table(
        pa.concat_tables(_generate(group, 1000 * files, 0, random) for group, files in FILES.items())
    )


def weaver_epochs(source: Path, seed: int) -> Iterator[Rows]:
    """Read as one worker does under `--fetch-step 1 --data-split-num SHARDS`, so that a fetch is one shard's size."""
    config = DATA / "training_weaver.yaml"
    inputs = {"features": {"length": None, "vars": FEATURES}}
    labels = {"type": "custom", "value": {"target": "label", "row": "id"}}
    config.write_text(json.dumps({"preprocess": {"method": "manual"}, "inputs": inputs, "labels": labels}))
    files = {group: sorted(map(str, source.glob(f"{group}_*.parquet"))) for group in FILES}
    dataset = SimpleIterDataset(
        files, str(config), load_range_and_fraction=((0, 1), 1, SHARDS), fetch_step=1, async_load=False
    )
    np.random.seed(seed)  # weaver shuffles with NumPy's global generator.
    while True:
        rows = [(inputs["features"], labels["target"], labels["row"]) for inputs, labels, _ in dataset]
        yield Rows(*(torch.from_numpy(np.array(column)) for column in zip(*rows, strict=True)))


def shard_epochs(source: Path, seed: int, shuffle: str) -> Iterator[Rows]:
    """Mix the files once with `shardmix run`, and read the shards with `ShardDataset`."""
    shardmix(source, SHARDS, shuffle=shuffle, seed=seed)
    dataset = ShardDataset(OUTPUT, batch_size=BATCH_SIZE, seed=seed)
    for epoch in count():
        dataset.set_epoch(epoch)
        batches = list(dataset)
        columns = {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}
        yield Rows(torch.stack([columns[name] for name in FEATURES], dim=1), columns["label"], columns["id"])


def memory_epochs(source: Path, seed: int) -> Iterator[Rows]:
    """Hold all rows, and permute them anew for each epoch."""
    table = pa.concat_tables(map(pq.read_table, sorted(source.glob("*.parquet"))))
    random = np.random.default_rng(seed)
    while True:
        yield Rows.from_table(table.take(random.permutation(ROWS)))


BASELINE = "Full shuffle in memory"
WAYS: dict[str, Callable[[Path, int], Iterator[Rows]]] = {
    "weaver, `--data-split-num`": weaver_epochs,
    "`ranges` shards": partial(shard_epochs, shuffle="ranges"),
    "`global` shards": partial(shard_epochs, shuffle="global"),
    BASELINE: memory_epochs,
}
