"""Other ways to do the standard job, each as a whole process: `peers.py METHOD SOURCE OUTPUT SHARDS`."""

import multiprocessing
import os
import sys
from pathlib import Path

CORES = len(os.sched_getaffinity(0))
ROW_GROUP_ROWS = 3000  # about what shardmix picks for the standard set


def _copy(paths: list[tuple[Path, Path]], rows: int) -> None:
    os.environ["POLARS_MAX_THREADS"] = "1"
    import polars as pl

    for source, target in paths:
        pl.read_parquet(source).write_parquet(target, compression_level=1, row_group_size=rows, statistics=False)


def floor(files: list[Path], output: Path, shards: int) -> None:
    """Decode and encode each file, unshuffled, in one single-threaded process per core."""
    pairs = [(file, output / file.name) for file in files]
    rows = int(os.environ.get("ROW_GROUP_ROWS", ROW_GROUP_ROWS))
    workers = [multiprocessing.Process(target=_copy, args=(pairs[core::CORES], rows)) for core in range(CORES)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def polars(files: list[Path], output: Path, shards: int) -> None:
    """Shuffle everything in memory."""
    import numpy as np
    import polars as pl

    frame = pl.read_parquet(files)
    for shard, rows in enumerate(np.array_split(np.random.default_rng(0).permutation(len(frame)), shards)):
        path = output / f"{shard}.parquet"
        frame[rows].write_parquet(path, compression_level=1, row_group_size=ROW_GROUP_ROWS, statistics=False)


def duckdb(files: list[Path], output: Path, shards: int) -> None:
    import duckdb

    size = sum(file.stat().st_size for file in files) // shards
    options = f"FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, FILE_SIZE_BYTES {size}, ROW_GROUP_SIZE 4096"
    query = f"COPY (FROM read_parquet($files) ORDER BY random()) TO $output ({options})"
    duckdb.execute(query, {"files": list(map(str, files)), "output": str(output)})


def daft(files: list[Path], output: Path, shards: int) -> None:
    os.environ["DO_NOT_TRACK"] = "1"
    import daft

    daft.read_parquet(list(map(str, files))).shuffle(seed=0).write_parquet(str(output), compression="zstd")


def weaver(files: list[Path], output: Path, shards: int) -> None:
    """For each shard, read every file that its ranges touch as a whole with pyarrow, then slice."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    groups: dict[str, list[Path]] = {}
    for file in files:
        groups.setdefault(file.name.rpartition("_")[0], []).append(file)
    for shard in range(shards):
        parts = []
        for members in groups.values():
            for index, file in enumerate(members):
                low, high = (min(max(len(members) * d - index * shards, 0), shards) for d in (shard, shard + 1))
                if low < high:
                    table = pq.read_table(file)
                    parts.append(table[len(table) * low // shards : len(table) * high // shards])
        table = pa.concat_tables(parts)
        table = table.take(np.random.default_rng(shard).permutation(len(table)))
        options = {"compression_level": 1, "use_dictionary": False, "write_statistics": False}
        pq.write_table(table, output / f"{shard}.parquet", ROW_GROUP_ROWS, compression="zstd", **options)


METHODS = {method.__name__: method for method in (floor, polars, duckdb, daft, weaver)}

if __name__ == "__main__":
    name, source, output, shards = sys.argv[1:]
    Path(output).mkdir(parents=True)
    METHODS[name](sorted(Path(source).glob("*.parquet")), Path(output), int(shards))
