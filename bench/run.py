"""The benchmarks: `run.py [--repeats N] [CASE ...]`. docs/performance.md has the method and the figures."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

import datasets_on_disk as data
import head_memory
import large_runs
import nightly
import part_sizes
import planned_scale
import serving
import weaver_loading
from measure import BIN, DATA, HERE, OUTPUT, compare, gb, medians, peer, shardmix, table, timed, write_config
from shardmix.formats.parquet.footer import read_footer
from shardmix.model.sources import Source

MODES = ("ranges", "global")


def _floor_and_modes(source: Path, shards: int, row_group_rows: int = 3000) -> dict[str, object]:
    modes = {f"shardmix, `{mode}`": partial(shardmix, source, shards, shuffle=mode) for mode in MODES}
    return {"Copy floor": partial(peer, "floor", source, shards, row_group_rows), **modes}


def standard(repeats: int) -> None:
    source = data.standard()
    ways = _floor_and_modes(source, 14)
    ways["shardmix, `global`, `memory: 8GB`"] = partial(
        shardmix, source, 14, shuffle="global", execution={"memory": "8GB"}
    )
    compare("Standard set", ways | {"polars, all in memory": partial(peer, "polars", source, 14)}, repeats)


def peers(repeats: int) -> None:
    methods = {"Copy floor": "floor", "DuckDB": "duckdb", "Daft": "daft", "weaver's way": "weaver"}
    ways = {name: partial(peer, method, data.standard(), 14) for name, method in methods.items()}
    compare("Other tools", ways, repeats)


def weaver(repeats: int) -> None:
    weaver_loading.measure(repeats)


def larger(repeats: int) -> None:
    source = data.copies("larger", {group: 4 * count for group, count in data.GROUPS.items()})
    compare("Four times the files and shards", _floor_and_modes(source, 56), repeats)


def scaling(repeats: int) -> None:
    sets = {3 * n: data.copies(f"scale{n}", dict.fromkeys(data.GROUPS, n)) for n in (1, 10)}
    for mode in MODES:
        ways = {f"{count} files": partial(shardmix, source, count, shuffle=mode) for count, source in sets.items()}
        compare(f"Ten times the data, `{mode}`", ways, repeats)


def decoding(_: int) -> None:
    runs = {(mode, count): shardmix(data.standard(), count, shuffle=mode) for mode in MODES for count in (14, 140)}
    decoded = {name: sum(job.get("decoded", 0) for job in run.jobs) for name, run in runs.items()}
    needed = sum(
        sum(read_footer(Source("", "", str(path), 0, 0, "")).memory) for path in data.standard().glob("*.parquet")
    )
    rows: list[list[object]] = [
        [*name, f"{decoded[name] / needed:.2f}", f"{run.seconds:.1f}"] for name, run in runs.items()
    ]
    table("Bytes decoded over bytes needed", ["Shuffle", "Shards", "Ratio", "Seconds"], rows)


def options(repeats: int) -> None:
    job = partial(shardmix, data.standard(), 14)
    splits = {"train": {"fraction": 0.9}, "val": {"fraction": 0.1, "shards": {"count": 2}}}
    ways = {
        "Standard job": job,
        "Only `part_*` and `jet_*`": partial(job, columns=["part_*", "jet_*"]),
        "Selection and hashed split": partial(job, where="jet_pt > 200 AND jet_sdmass < 500", splits=splits),
    }
    compare("Options", ways, repeats)


def steps(repeats: int) -> None:
    source = data.standard()
    job = partial(shardmix, source, 14)
    (DATA / "steps.py").write_text("def nothing(batch):\n    return batch\n")
    ways = {
        "Standard job": job,
        "Copy floor": partial(peer, "floor", source, 14),
        "A transform that does nothing": partial(job, transform=f"{DATA}/steps.py:nothing"),
        "`dedupe` on two scalar columns": partial(job, dedupe=["uid", "jet_pt"]),
        "`measure` on a scalar column": partial(job, measure="jet_nparticles"),
    }
    compare("Further steps", ways, repeats)


def _stored_bytes(source: Path, prefixes: tuple[str, ...]) -> int:
    footers = map(pq.read_metadata, source.glob("*.parquet"))
    groups = (footer.row_group(index) for footer in footers for index in range(footer.num_row_groups))
    columns = (group.column(index) for group in groups for index in range(group.num_columns))
    return sum(column.total_compressed_size for column in columns if column.path_in_schema.startswith(prefixes))


def remote(repeats: int) -> None:
    source = data.standard()
    job = partial(shardmix, source, 14, columns=["part_*", "jet_*"])
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    sent: dict[str, list[int]] = {}
    with serving.served(source, delay=0.02) as server:

        def from_server(name: str, folder: str, **storage: object) -> object:
            server.sent = sent[name] = []
            files = {
                group: f"{folder}/{group}_{{0000..{count - 1:04d}}}.parquet" for group, count in data.GROUPS.items()
            }
            settings = {"anonymous": True, **storage}
            return job(groups={group: {"files": files[group], "storage": settings} for group in sorted(files)})

        ways = {
            "Disk": job,
            "`s3://`": partial(from_server, "`s3://`", "s3://bucket/data", endpoint=server.url, region="us-east-1"),
            "`http://`": partial(from_server, "`http://`", f"{server.url}/bucket/data"),
        }
        compare("`part_*` and `jet_*`, with 20 ms added to each request", ways, repeats)
    needed = _stored_bytes(source, ("part_", "jet_"))
    rows: list[list[object]] = [
        [name, len(each), gb(sum(each)), f"{sum(each) / needed:.2f}"] for name, each in sent.items()
    ]
    table(f"Fetched, for columns of {gb(needed)}", ["Scheme", "Requests", "Bytes", "Ratio"], rows)


def narrow(repeats: int) -> None:
    compare("Narrow: 50M rows of 8 scalars", _floor_and_modes(data.narrow(), 20, 400_000), repeats)


def shapes(repeats: int) -> None:
    compare("Text", _floor_and_modes(data.text(), 14, 8000), repeats)
    compare("5,000 small files", _floor_and_modes(data.small_files(), 10, 400_000), repeats)


def _hard_cases() -> list[tuple[str, Path, int]]:
    return [("5 GB in one row group", data.one_row_group(), 28), ("Dictionary strings", data.dictionary(), 2)]


def memory(_: int) -> None:
    rows: list[list[object]] = []
    for name, source, shards in _hard_cases():
        for mode in MODES:
            run = shardmix(source, shards, shuffle=mode)
            rows.append([name, mode, f"{run.seconds:.0f}", gb(run.job_peak)])
    table("Hard cases under `memory: 1GB`", ["Input", "Shuffle", "Seconds", "Largest job"], rows)


def deep(_: int) -> None:
    """The deep check removes its receipts, so its largest process stands in for its largest job."""
    rows: list[list[object]] = []
    for name, source, shards in (("Standard set", data.standard(), 14), *_hard_cases()):
        shardmix(source, shards)
        run = timed(BIN / "shardmix", "verify", OUTPUT, "--deep")
        rows.append([name, f"{run.seconds:.0f}", gb(run.largest)])
    table("`verify --deep` under `memory: 1GB`", ["Input", "Seconds", "Largest process"], rows)


def _most_plots(repeats: int) -> float:
    """Each repeat is a new process, so that the import of matplotlib counts."""
    command = [sys.executable, str(HERE / "reporting.py")]
    return statistics.median(float(subprocess.check_output(command)) for _ in range(repeats))


def report(repeats: int) -> None:
    run = shardmix(data.standard(), 14)
    parts = json.loads(subprocess.check_output([sys.executable, HERE / "reporting.py", DATA / "config.yaml"]))
    jobs = sum(job["rule"] == "mix" for job in run.jobs)
    costs = {
        "Statistics of scalar columns, in each job": parts["scalars"] / jobs,
        "The map of sources": parts["map"],
        "The whole publish job, which draws the plots": max(j["seconds"] for j in run.jobs if j["rule"] == "publish"),
    }
    costs |= {"Together": sum(costs.values()), "`list_stats` on top": (parts["lists"] - parts["scalars"]) / jobs}
    rows: list[list[object]] = [[name, f"{cost:.2f}", f"{cost / run.seconds:.1%}"] for name, cost in costs.items()]
    rows.append(["Drawing the most plots that a run can have, in CPU seconds", f"{_most_plots(repeats):.2f}", ""])
    table("The report", ["Part", "Seconds", "Of the standard job"], rows)


def planning(repeats: int) -> None:
    ways = {"Planner alone, 100,000 files into 100,000 shards": partial(timed, sys.executable, HERE / "planner.py")}
    for scale in (1, 10):
        source = data.tiny_jets(f"tiny{scale}", {"Res34P": 1290 * scale, "Res2P": 300 * scale, "QCD": 420 * scale}, 4)

        def dry_run(source: Path = source, shards: int = 2000 * scale) -> object:
            shutil.rmtree(OUTPUT, ignore_errors=True)
            config = write_config(source, shards={"count": shards}, execution={"nodes": 1000})
            return timed(BIN / "shardmix", "run", config, "--profile", "cluster", "--dry-run")

        ways[f"Cluster dry run, {2010 * scale:,} files, {2000 * scale:,} shards, 1,000 jobs"] = dry_run
    runs = medians(ways, repeats)
    shardmix(DATA / "tiny1", 2000)
    bare = [BIN / "snakemake", "-s", HERE.parent / "Snakefile", "-c", "all", "--configfile", DATA / "config.yaml"]
    unchanged = {
        "Run with nothing changed, 2,010 files": partial(shardmix, DATA / "tiny1", 2000, False),
        "The same with a bare `snakemake`": partial(timed, *bare),
    }
    runs |= medians(unchanged, repeats)
    table(
        "Planning", ["Case", "Seconds", "Memory"], [[name, f"{r.seconds:.1f}", gb(r.tree)] for name, r in runs.items()]
    )


def batches(repeats: int) -> None:
    subprocess.run([sys.executable, HERE / "batches.py", str(repeats)], check=True)


def terabytes(_: int) -> None:
    planned_scale.measure()


def parts(_: int) -> None:
    part_sizes.measure()


def head(_: int) -> None:
    head_memory.measure()


def large(_: int) -> None:
    large_runs.large()


def cgroup(_: int) -> None:
    large_runs.in_cgroup()


def nights(_: int) -> None:
    nightly.measure()


def training(_: int) -> None:
    """weaver goes through its groups in the order of a set, so only a fixed hash seed makes it repeatable."""
    subprocess.run([sys.executable, HERE / "training.py"], check=True, env=os.environ | {"PYTHONHASHSEED": "0"})


def many_files(repeats: int) -> None:
    subprocess.run([sys.executable, HERE / "many_files.py", str(repeats)], check=True)


CASES = {
    case.__name__: case
    for case in (
        standard,
        peers,
        weaver,
        larger,
        scaling,
        decoding,
        options,
        steps,
        remote,
        narrow,
        shapes,
        memory,
        deep,
        report,
        planning,
        terabytes,
        parts,
        head,
        large,
        cgroup,
        batches,
        nights,
        training,
        many_files,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"`all`, or some of: {', '.join(CASES)}")
    arguments = parser.parse_args()
    DATA.mkdir(parents=True, exist_ok=True)
    for name in CASES if arguments.cases == ["all"] else arguments.cases or ["standard"]:
        CASES[name](arguments.repeats)
    shutil.rmtree(OUTPUT, ignore_errors=True)
