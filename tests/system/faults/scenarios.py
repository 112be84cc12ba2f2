"""The outputs that a round starts from, and what an undisturbed run makes of each.

The sources are tiny. They are Parquet and CSV, and are selected and split by a key, so that every stage has jobs.
"""

import contextlib
import csv
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq
import yaml

import atlas_kit
import kit
from system.faults import moments
from system.faults.processes import TWO_BANDS, ForkServer, Request

STARTS = ("first run", "rebuild", "append", "incremental")
IN_MEMORY, IN_BANDS = "global in one job", "global in bands"  # besides the shuffles' own names
_FILE_ROWS = 60
_SETTINGS = {
    "where": "id % 4 > 0",
    "splits": {"train": {"where": "event % 3 > 0"}, "test": {"where": "event % 3 = 0"}},
    "split_key": "event",
    "shards": {"rows": 30},  # This divides the rows of both splits, so under `append` none waits.
    "export": {"hdf5": {"datasets": {"rows": {"columns": ["id", "x"]}}}},
    "keep_versions": 1,  # so that publishing also deletes a version
    "execution": {"nodes": 2},
}


@dataclass(frozen=True)
class Scenario:
    template: Path  # a folder with my.yaml and, unless this is a first run, an older version in `out`
    events: dict[str, int]  # of the undisturbed run, by phase
    expected: dict[str, bytes]  # its shards and its export, by path
    older: dict[str, bytes] | None  # those of the older version

    def copy_to(self, folder: Path) -> None:
        _copy(self.template, folder)


def _copy(template: Path, folder: Path) -> None:
    subprocess.run(["cp", "-a", f"{template}/.", folder], check=True)  # This keeps hard links.


def contents(version: kit.Result) -> dict[str, bytes]:
    return version.contents() | atlas_kit.export_bytes(version)


def run_in_process() -> kit.Result:
    """Run the working directory's my.yaml."""
    return kit.run(**yaml.safe_load(Path("my.yaml").read_text()))


def build(server: ForkServer, folder: Path, start: str, shuffle: str) -> Scenario:
    """Write a scenario's sources and older version into `folder`, and make and check its undisturbed run."""
    data, template, calm = folder / "data", folder / "template", folder / "calm"
    groups = {group: str(data / group) for group in "ab"}
    settings = _SETTINGS | {"shuffle": shuffle.split()[0]}
    settings |= {"update": start} if start in ("append", "incremental") else {}
    settings |= {"execution": {"nodes": 1}} if shuffle == IN_MEMORY else {}
    template.mkdir()
    if shuffle == IN_BANDS:
        (template / TWO_BANDS).touch()
    with contextlib.chdir(template):
        rows = _write_sources(data, range(2))
        if start == "incremental":
            _write_sources(data, range(4, 5))
            settings["allow_shrink"] = True
        older = None if start == "first run" else contents(kit.run(groups, **settings))
        for aged_out in data.glob("*/f4.*"):
            aged_out.unlink()
        rows += _write_sources(data, range(2, 4))
        kit.config_file(groups, **settings)
    _copy(template, calm)
    with server.run(Request(calm)) as code:
        assert code == 0, (calm / "head.log").read_text()
    version = kit.published(calm / "out")
    _check_rows(version.path, rows)
    if shuffle == IN_BANDS:
        assert all(receipt["spilled"] for receipt in kit.receipts(calm / "out") if receipt["rule"] == "gather")
    if start == "append":
        assert {item for item in older.items() if not item[0].endswith(".yaml")} < contents(version).items()
    return Scenario(template, moments.events(calm), contents(version), older)


def _write_sources(data: Path, numbers: range) -> list[dict]:
    """Write the files with these numbers in both groups. Gives their rows."""
    written = []
    for number in numbers:
        ids = range(2 * number * _FILE_ROWS, 2 * (number + 1) * _FILE_ROWS)
        rows = [{"id": i, "event": i // 4, "x": i * 7919 % 1000 + 0.5, "text": f"row {i}"} for i in ids]
        kit.write(data / f"a/f{number}.parquet", {name: [row[name] for row in rows[::2]] for name in rows[0]})
        (data / "b").mkdir(exist_ok=True)
        with (data / f"b/f{number}.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows[1::2])
        written += rows
    return written


def _check_rows(version: Path, rows: list[dict]) -> None:
    """The oracle: each selected row is there once, with its own values and in its own split."""
    train, test = (pq.read_table(version / split, columns=list(rows[0])).to_pylist() for split in ("train", "test"))
    assert sorted(train + test, key=lambda row: row["id"]) == [row for row in rows if row["id"] % 4 > 0]
    assert all(row["event"] % 3 > 0 for row in train)
    assert all(row["event"] % 3 == 0 for row in test)
