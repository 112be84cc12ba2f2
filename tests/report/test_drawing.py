"""Charts as SVG: users' text, their own setup of matplotlib, and the size of plots."""

import os
import sys
import xml.etree.ElementTree as ET
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import kit
from shardmix.model import versions
from shardmix.model.receipts import JobReceipt
from shardmix.report import drawing, files, plots
from shardmix.report.chart import Axis, Band, Chart, Dividers, Steps, Tick

pytestmark = [pytest.mark.plots, pytest.mark.filterwarnings("error")]


def texts_of(svg):
    return [element.text for element in ET.fromstring(svg.encode()).iter("{http://www.w3.org/2000/svg}text")]


def chart_with(text):
    """A chart that has the text in five places."""
    band, line = Band([0, 1], [0], [1], "#0072B2", text), Steps([0, 1], [0.5], "#E69F00", text)
    return Chart("a", text, Axis(text, 0, 1), Axis("", 0, 1, ticks=[Tick(0.5, text)]), bands=[band], lines=[line])


@pytest.mark.parametrize("text", ["$x$", r"$\no{$", r"a\$b", "\\", "_first", "<b>&amp;", "]]>-->", "粒子", "🙂", "कण"])
def test_text_stays_as_it_is(text, caplog):
    assert texts_of(drawing.draw([chart_with(text)])["a"]).count(text) == 5
    assert not caplog.records


@pytest.mark.parametrize("letter", ["\0", "\n", "\x1b", "\udcf6", "\uffff"], ids=ascii)
def test_what_xml_cannot_hold_becomes_a_space(letter):
    assert texts_of(drawing.draw([chart_with(f"a{letter}b")])["a"]).count("a b") == 5


def test_long_text_is_cut_by_its_width():
    assert "x" * 14 + "…" in texts_of(drawing.draw([chart_with("x" * 5000)])["a"])
    assert "粒" * 7 + "…" in texts_of(drawing.draw([chart_with("粒" * 9)])["a"])


@pytest.mark.parametrize(
    ("axis", "labels"),
    [
        (Axis("", -0.5, 0.5, whole_numbers=True), ["0"]),
        (Axis("", -0.5, 2.5, whole_numbers=True), ["0", "1", "2"]),
        (Axis("", 0, 130_000), ["0", "50k", "100k"]),
        (Axis("", -2.6e6, 0), ["−2.5M", "−2M", "−1.5M", "−1M", "−0.5M", "0"]),
    ],
)
def test_numbers_on_an_axis(axis, labels):
    assert texts_of(drawing.draw([Chart("a", "", axis, Axis("", 0, 1, ticks=[]))])["a"]) == labels


def test_a_plot_shows_nothing_of_those_drawn_before_it():
    names = Axis("y", 0, 1, ticks=[Tick(n / 19, f"g{n}") for n in range(19)])
    shaded = Chart("map", "Map", Axis("x", 0, 9), names, shading=np.eye(4), dividers=[Dividers([0.5], "#333333")])
    charts = [shaded, chart_with("one"), plots.lost("lost")]
    alone = {chart.name: drawing.draw([chart])[chart.name] for chart in charts}
    assert drawing.draw(charts) == drawing.draw(charts[::-1]) == alone


DRAW = """
from shardmix.report import drawing, plots
print(drawing.draw([plots.lost("a")])["a"], end="")
"""


@pytest.mark.parametrize("settings", [b"text.usetex: True\nfont.size: 30\nno.such.key: 1\n", b"# \xff\n"])
def test_the_users_setup_of_matplotlib_does_not_matter(settings):
    Path("matplotlibrc").write_bytes(settings)
    file = str(Path("matplotlibrc").absolute())  # nothing can be written below a file, even by root
    Path("tmp").mkdir()
    variables = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "MPLCONFIGDIR", "MATPLOTLIBRC"), file)
    variables |= {"MPLBACKEND": "unknown", "TMPDIR": str(Path("tmp").absolute())}
    done = kit.command(sys.executable, "-c", DRAW, env=os.environ | variables)
    assert (done.stdout, done.stderr) == (drawing.draw([plots.lost("a")])["a"], "")
    assert not list(Path("tmp").iterdir())


@pytest.mark.parametrize("edges", [[0, 50, 1e39], [-1e39, 0, 1e39], [0, 1e-39], list(range(5000))], ids=len)
def test_odd_bins(edges):
    result = kit.run(kit.numbered({"a": [50]}), reweight={"bins": {"x": edges}})
    svg = (result.path / "plots/reweight-0-after.svg").read_text()
    assert "x after reweighting" in texts_of(svg)
    assert len(svg) < 30_000


def test_size_with_many_shards_groups_and_jobs():
    result = kit.run(kit.numbered({"a": [50]}), shards={"count": 2})
    manifest, names = versions.resolve("out").manifest, [f"group{n}" for n in range(200)]
    split = manifest.splits["train"]
    split.groups = dict.fromkeys(names, split.groups["a"])
    split.shards = [replace(split.shards[0], groups=dict.fromkeys(names, n % 7), bytes=n) for n in range(10_000)]
    manifest.cut_flow = dict.fromkeys(names, manifest.cut_flow["a"])
    jobs = [JobReceipt("mix", "host", n, 1, n, n, 0, 0) for n in range(1000)]
    texts = files.render(manifest, result.path, result.jobs[-1].work.source_map, {}, {"train": {}}, jobs)
    assert len(texts["report.html"].encode()) < 500_000
    assert "193 others" in texts_of(texts["plots/composition-train.svg"])
