"""The benchmark's inputs. Each is written once, below `bench/data`."""

import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from measure import DATA
from shardmix.run import demo

GROUPS = {"Res34P": 9, "Res2P": 2, "QCD": 3}


def standard() -> Path:
    demo.write_missing(DATA / "standard", 50_000, GROUPS)
    return DATA / "standard"


def _made(name: str, counts: dict[str, int], write: Callable[[str, int, Path], object]) -> Path:
    (folder := DATA / name).mkdir(parents=True, exist_ok=True)
    for group, count in counts.items():
        for index in range(count):
            if not (path := folder / f"{group}_{index:05d}.parquet").exists():
                write(group, index, partial := folder / "partial")
                partial.rename(path)
    return folder


def copies(name: str, counts: dict[str, int]) -> Path:
    """More or fewer files of the standard set."""
    source = standard()
    return _made(name, counts, lambda g, n, path: shutil.copy(source / f"{g}_{n % GROUPS[g]:04d}.parquet", path))


def small_row_groups() -> Path:
    """The standard set in row groups of 1,000 jets."""
    source = standard()

    def write(group: str, index: int, path: Path) -> None:
        table = pq.read_table(source / f"{group}_{index:04d}.parquet")
        pq.write_table(table, path, 1000, compression="zstd", use_dictionary=False)

    return _made("small_row_groups", GROUPS, write)


def large() -> Path:
    """25 GB: copies of the standard set, each with its own `uid`. They are not compressed, to need less scratch."""
    source, counts = standard(), {"Res34P": 59, "Res2P": 14, "QCD": 19}

    def write(group: str, index: int, path: Path) -> None:
        table = pq.read_table(source / f"{group}_{index % GROUPS[group]:04d}.parquet")
        uids = pa.array(table["uid"].to_numpy() + 10**9 * (index // GROUPS[group]))
        table = table.set_column(table.column_names.index("uid"), table.field("uid"), uids)
        pq.write_table(table, path, len(table), compression="none", use_dictionary=False)

    return _made("large", counts, write)


def tiny_jets(name: str, counts: dict[str, int], rows: int) -> Path:
    pq.write_table(demo.jets(np.random.default_rng(0), rows, 0, "QCD"), DATA / "tiny", compression="zstd")
    return _made(name, counts, lambda _, __, path: shutil.copy(DATA / "tiny", path))


def scalars(index: int, rows: int) -> pa.Table:
    rng = np.random.default_rng(index)
    floats = {f"x{n}": rng.standard_normal(rows, np.float32) for n in range(5)}
    ints = {"label": rng.integers(0, 100, rows, np.int32), "time": rng.integers(0, 10**12, rows)}
    return pa.table(floats | ints | {"id": np.arange(rows) + index * rows})


def narrow() -> Path:
    return _made(
        "narrow", {"a": 7, "b": 3}, lambda _, n, path: pq.write_table(scalars(n, 5_000_000), path, compression="zstd")
    )


def small_files() -> Path:
    return _made(
        "small", {"a": 4000, "b": 1000}, lambda _, n, path: pq.write_table(scalars(n, 2000), path, compression="zstd")
    )


def text() -> Path:
    def write(_: str, index: int, path: Path) -> None:
        rng = np.random.default_rng(index)
        words = pa.array([f"{n * 7919:x}" for n in range(30_000)])
        offsets = np.append(0, rng.lognormal(5.3, 0.9, 60_000).astype(np.int32).cumsum())
        lists = pa.ListArray.from_arrays(offsets, words.take(rng.zipf(1.2, offsets[-1]) % 30_000))
        columns = {"text": pa.compute.binary_join(lists, " "), "score": rng.random(60_000)}
        pq.write_table(pa.table(columns), path, compression="zstd", row_group_size=10_000)

    return _made("text", {"web": 10, "code": 4}, write)


def one_row_group() -> Path:
    """The standard set twice over, as one file with one row group. Writing it takes 6 GB of memory."""

    def write(_: str, __: int, path: Path) -> None:
        table = pa.concat_tables(pq.read_table(file) for file in sorted(standard().glob("*.parquet")))
        pq.write_table(pa.concat_tables([table] * 2), path, 2 * len(table), compression="zstd", use_dictionary=False)

    return _made("one_row_group", {"all": 1}, write)


def dictionary() -> Path:
    """4 GB of strings that take a few MB on disk."""

    def write(_: str, index: int, path: Path) -> None:
        rng = np.random.default_rng(index)
        values = [rng.bytes(500).hex() for _ in range(500)]
        column = pa.DictionaryArray.from_arrays(rng.integers(0, 500, 2_000_000, np.int32), values)
        pq.write_table(pa.table({"text": column}), path, 2_000_000, store_schema=False)

    return _made("dictionary", {"all": 2}, write)
