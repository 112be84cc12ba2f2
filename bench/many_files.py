"""`shardmix.load` beside NumPy and Pillow on files dealt by count, under a real `mpirun`: `many_files.py REPEATS`.

The script starts itself on the ranks, as `many_files.py REPEATS FOLDER...`.
"""

import io
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from measure import DATA, table
from shardmix import load

MPIRUN = "mpirun --oversubscribe --allow-run-as-root --bind-to none --mca btl self,vader --mca oob_tcp_if_include lo"
WAYS = ("By count", "`load`, `comm=`", '`load`, `rank="auto"`')


class Timing(NamedTuple):
    seconds: float  # of the slowest rank
    cpu: float  # seconds, of all ranks together
    megabytes: float  # of the largest share


def _made(name: str, count: int, write: Callable[[Path, int], object]) -> Path:
    """A folder of `count` files, which is kept for the next time."""
    folder, partly = DATA / name, DATA / f"{name}.partial"
    if not folder.exists():
        partly.mkdir(parents=True, exist_ok=True)
        for index in range(count):
            write(partly / f"f{index:06d}", index)
        partly.rename(folder)
    return folder


def uneven() -> Path:
    lengths = np.random.default_rng(0).permutation(np.geomspace(100, 100_000, 1000)).astype(int)
    return _made("uneven", 1000, lambda path, index: np.save(path, np.ones((lengths[index], 16), np.float32)))


def samples() -> Path:
    return _made("samples", 5000, lambda path, index: np.save(path, np.full((32, 32), index, np.float32)))


def images() -> Path:
    encoded = [io.BytesIO() for _ in range(100)]
    for file, pixels in zip(encoded, np.random.default_rng(0).integers(0, 256, (100, 32, 32, 3), "u1"), strict=True):
        Image.fromarray(pixels).save(file, "PNG")
    return _made(
        "images", 100_000, lambda path, index: path.with_suffix(".png").write_bytes(encoded[index % 100].getvalue())
    )


def by_count(folder: Path, rank: int, size: int) -> np.ndarray:
    """What a user would write by hand."""
    names = sorted(os.listdir(folder))
    own = [f"{folder}/{name}" for name in names[len(names) * rank // size : len(names) * (rank + 1) // size]]
    if folder.name == "images":
        return np.stack([np.asarray(Image.open(path)) for path in own])
    return (np.stack if folder.name == "samples" else np.concatenate)([np.load(path) for path in own])


def on_each_rank(repeats: int, folder: Path) -> None:
    """Time the ways in turns. With several repeats, one more comes first and warms the caches."""
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    ours = partial(load, folder, as_numpy=True, stack=folder.name == "samples")
    ways = [partial(by_count, folder, comm.rank, comm.size), partial(ours, comm=comm), partial(ours, rank="auto")]
    timings: list[list[Timing]] = [[] for _ in ways]
    totals = set()
    for _ in range(repeats + (repeats > 1)):
        for way, own in zip(ways, timings, strict=True):
            comm.Barrier()
            started, cpu_started = time.perf_counter(), time.process_time()
            share = way()
            seconds, cpu = time.perf_counter() - started, time.process_time() - cpu_started
            own.append(
                Timing(
                    comm.allreduce(seconds, MPI.MAX), comm.allreduce(cpu), comm.allreduce(share.nbytes, MPI.MAX) / 1e6
                )
            )
            totals.add(comm.allreduce(int(share.sum(dtype=np.float64))))
            del share
    if len(totals) > 1:
        raise SystemExit(f"The ways gave different values, with the sums {totals}.")
    if comm.rank == 0:
        print(json.dumps([list(map(statistics.median, zip(*own[-repeats:], strict=True))) for own in timings]))


def measure(folders: dict[str, Path], sizes: list[int], repeats: int) -> None:
    """Print a table for each folder, under its title. One `mpirun` serves all, since its ranks are slow to start."""
    rows: dict[str, list[list[object]]] = {title: [] for title in folders}
    for size in sizes:
        program = [sys.executable, "-m", "mpi4py", __file__, str(repeats), *folders.values()]
        lines = subprocess.check_output([*MPIRUN.split(), "-n", str(size), *program]).splitlines()
        for own, line in zip(rows.values(), lines, strict=True):
            timings = [Timing(*each) for each in json.loads(line)]
            megabytes = [f"{each.megabytes:.0f}" for each in timings[:2]]
            own.append([size, *(f"{each.seconds:.3f} ({each.cpu:.2f})" for each in timings), *megabytes])
    headers = ["Ranks", *WAYS, "MB by count", "MB with `load`"]
    for title, own in rows.items():
        table(f"{title}: seconds of the slowest rank (CPU seconds of all)", headers, own)


if __name__ == "__main__":
    for name in sys.argv[2:]:
        on_each_rank(int(sys.argv[1]), Path(name))
    if len(sys.argv) == 2:
        arrays = {"1,000 npy files of uneven sizes": uneven(), "5,000 npy files of 4 kB, stacked": samples()}
        measure(arrays, [1, 2, 4, 16], int(sys.argv[1]))
        measure({"100,000 PNG files of 32 x 32, once": images()}, [4], 1)
