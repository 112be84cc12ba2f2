"""The report, the statistics and the dataset card, and a version in the hands of other libraries."""

import json
import os
import re
import shutil
import sys
from pathlib import Path
from urllib.parse import unquote

import awkward as ak
import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image

import kit
from shardmix.run import demo

HOSTILE = '</svg></pre><script>document.title="hacked"</script>'
SPLITS = {"train": {"fraction": 0.8}, "val": {"fraction": 0.2}}


def browse(path, *flags):
    quiet = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    quiet += " disable-component-update disable-sync"
    options = [f"--{name}" for name in quiet.split()] + ["--no-sandbox"] * (os.geteuid() == 0)
    return kit.command("chromium", *options, f"--user-data-dir={Path.cwd() / 'profile'}", *flags, path.as_uri()).stdout


@pytest.mark.plots
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_in_a_browser_with_hostile_names():
    kit.write("a.parquet", {HOSTILE: np.arange(3000.0), "x": np.arange(3000) % 7})
    settings = {
        "reweight": {"bins": {HOSTILE: [0, 100, 3000]}},
        "where": "x > 0",
        "splits": SPLITS,
        "shards": {"count": 5},
        "histograms": [HOSTILE],
    }
    groups = {
        name: {"files": "a.parquet", "where": f"x % 2 = {n}"} for n, name in enumerate([HOSTILE, '"粒子" #1 50%'])
    }
    version = kit.run(groups, **settings).path
    report = Path(shutil.copy(version / "report.html", Path.cwd()))  # it needs no other file
    shown = browse(report, "--dump-dom", f"--screenshot={Path.cwd() / 'shot.png'}", "--window-size=1200,5000")
    assert "<title>shardmix version" in shown
    assert "<script" not in shown
    assert "&lt;script&gt;" in shown
    assert shown.index("2,571</b>rows out") < shown.index("use shuffle: global") < shown.index("<svg")
    assert not re.search(r'(src|href)="(?!data:|#)', shown)
    pixels = np.asarray(Image.open("shot.png").convert("RGB"))
    assert (pixels == (0, 0x72, 0xB2)).all(axis=2).sum() > 20_000
    assert "3,000</b>rows in, from 1 file<" in shown
    links = re.findall(r'download="([^"]*)" href="data:image/svg\+xml,([^"#]*)"', shown)
    stored = {path.name: path.read_text() for path in version.glob("plots/*.svg")}
    assert {name: unquote(data) for name, data in links} == stored
    assert shown.count("<svg") == len(stored) > 10
    ids = re.findall(r' id="([^"]*)"', shown)
    assert len(ids) == len(set(ids))


@pytest.mark.parametrize(("shuffle", "low", "high"), [("ranges", 0, 0.2), ("global", 0.99, 1)])
def test_the_map_tells_the_shuffles_apart(shuffle, low, high):
    result = kit.run(kit.numbered({"a": [5000] * 4}), shuffle=shuffle, shards={"count": 10})
    assert low <= (np.array(result.jobs[-1].work.source_map.splits["train"]) > 0).mean() <= high


@pytest.mark.parametrize("extra", [pa.int32(), pa.float16()], ids=["polars", "pyarrow"])
def test_stats_against_numpy(extra):
    rng = np.random.default_rng(0)
    x = np.append(1e9 + rng.standard_normal(2996), [np.nan, np.inf, np.nan, 0])
    lists = [rng.random(n % 4).tolist() for n in range(3000)]
    columns = {
        "x": pa.array(x, mask=x == 0),
        "l": lists,
        "n": pa.array(range(3000)).cast(extra, safe=False),
        "s": ["a"] * 3000,
    }
    kit.write("a.parquet", columns | {"none": pa.nulls(3000, pa.float32())})

    def stats(**settings):
        path = kit.run({"a": "a.parquet"}, shards={"count": 7}, **settings).path / "stats.json"
        return json.loads(path.read_text())["splits"]["train"]

    assert list(stats()) == ["x", "n", "none"]
    found = stats(list_stats=True)
    for name, values in {"x": x[:2996], "l": np.concatenate(lists), "n": columns["n"].to_numpy().astype(float)}.items():
        assert (found[name]["count"], found[name]["min"], found[name]["max"]) == (
            len(values),
            values.min(),
            values.max(),
        )
        assert found[name]["mean"] == pytest.approx(values.mean(), rel=1e-12)
        assert found[name]["std"] == pytest.approx(values.std(), rel=1e-6)
    assert (found["x"]["nulls"], found["x"]["nans"], found["x"]["infinities"]) == (1, 2, 1)
    assert (found["none"]["nulls"], found["none"]["mean"]) == (3000, None)


HUGGING_FACE = """
import sys, datasets
jets, images = (datasets.load_dataset(folder) for folder in sys.argv[1:])
print({name: len(split) for name, split in jets.items()}, images["train"][0]["image"].size)
"""


@pytest.mark.plots
def test_other_readers():
    demo.write_missing(Path("jets"), 100, {"QCD": 2})
    result = kit.run({"QCD": "jets"}, splits=SPLITS, shards={"count": 2}, reweight={"bins": {"jet_pt": [0, 500, 9000]}})
    uids, folder = result.column("uid"), result.path / "train"
    assert pd.read_parquet(folder)["uid"].tolist() == uids
    assert [uid for (uid,) in duckdb.execute("SELECT uid FROM read_parquet(?)", [f"{folder}/*"]).fetchall()] == uids
    jets = ak.from_parquet(folder)
    assert (jets.uid.tolist(), str(jets.part_px.type.content)) == (uids, "var * float32")
    assert f"--data-val '{result.path}/val/*.parquet'" in (result.path / "README.md").read_text()
    Path("photos").mkdir()
    Image.new("RGB", (4, 3)).save("photos/a.png")
    images = kit.run({"a": "photos"}, output="images").path
    assert "weaver" not in (images / "README.md").read_text()
    offline = os.environ | {"HF_HOME": str(Path.cwd() / "hf"), "HF_HUB_OFFLINE": "1"}
    printed = kit.command(sys.executable, "-c", HUGGING_FACE, result.path, images, env=offline).stdout
    assert printed.strip() == f"{ {'train': len(uids), 'val': 200 - len(uids)} } (4, 3)"


REJECTED_SPLITS = """
import sys, datasets
for folder in sys.argv[1:]:
    try:
        print(bool(datasets.load_dataset(folder)))
    except ValueError:
        print(False)
"""


def test_a_split_name_gets_a_warning_exactly_where_hugging_face_rejects_it(tmp_path):
    groups = kit.numbered({"a": [10]})
    names = ["all", "ALL", "all_rows", "1", "null", "default", "__x"]
    results = [kit.run(groups, output=f"out{i}", splits={name: {"fraction": 1}}) for i, name in enumerate(names)]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hf")}
    loads = kit.command("python", "-c", REJECTED_SPLITS, *(result.path for result in results), env=offline).stdout
    warned = ["datasets.load_dataset rejects" in result.summary for result in results]
    assert warned == [word == "False" for word in loads.split()] == [True] * 2 + [False] * 5
