"""Charts as SVG: users' text, their own setup of matplotlib, and the size of plots."""

import os
import re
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
from shardmix.report.chart import Axis, Band, Chart, Dividers, Panel, Points, Steps, Tick
from shardmix.report.collected import Collected

pytestmark = [pytest.mark.plots, pytest.mark.filterwarnings("error")]


def texts_of(svg):
    return [element.text for element in ET.fromstring(svg.encode()).iter("{http://www.w3.org/2000/svg}text")]


def chart_with(text):
    """A chart that has the text in five places."""
    y = Axis("", 0, 1, ticks=[Tick(0.5, text)])
    return Chart("a", text, [Panel(Axis(text, 0, 1), y, [Band([0, 1], [0], [1], "#0072B2", text)], title=text)])


@pytest.mark.parametrize("text", ["$x$", r"$\no{$", r"a\$b", "\\", "_first", "<b>&amp;", "]]>-->", "粒子", "🙂", "कण"])
def test_text_stays_as_it_is(text, caplog):
    assert texts_of(drawing.draw([chart_with(text)])["a"]).count(text) == 5
    assert not caplog.records


@pytest.mark.parametrize("letter", ["\0", "\n", "\x1b", "\udcf6", "\uffff"], ids=ascii)
def test_what_xml_cannot_hold_becomes_a_space(letter):
    assert texts_of(drawing.draw([chart_with(f"a{letter}b")])["a"]).count("a b") == 5


@pytest.mark.parametrize(("letter", "most"), [("i", 200), ("W", 50), ("粒", 40)])
def test_long_text_loses_its_middle_by_its_width(letter, most):
    texts = [text for text in texts_of(drawing.draw([chart_with(f"<{letter * 5000}>")])["a"]) if letter in text]
    assert len(texts) == 5
    assert all(re.fullmatch(f"<{letter}+…{letter}+>", text) for text in texts)
    assert most / 2 < max(map(len, texts)) < most


def corners_of(svg, colour):
    """The points of each path of this colour."""
    paths = ET.fromstring(svg.encode()).iter("{http://www.w3.org/2000/svg}path")
    numbers = [re.findall(r"[\d.]+", path.get("d")) for path in paths if colour in path.get("style")]
    return [np.array(own, float).reshape(-1, 2) for own in numbers]


def test_marks_lie_where_the_numbers_on_the_axes_say():
    marks = [Steps([1, 10, 100], [2, 6], "#aa0000"), Points([10, 100], [4, 99], "#00aa00", errors=[2, 0])]
    svg = drawing.draw([Chart("a", "", [Panel(Axis("", 1, 1000, log=True), Axis("", 0, 9), marks)])])["a"]
    texts = {text.text: text for text in ET.fromstring(svg.encode()).iter("{http://www.w3.org/2000/svg}text")}
    x = {number: float(texts[str(number)].get("x")) for number in (1, 10, 100)}
    y = {number: float(texts[str(number)].get("y")) - 3.5 for number in (2, 4, 6, 8)}  # from baseline to middle
    assert x[100] - x[10] == pytest.approx(x[10] - x[1])
    (steps,), (error_bar, dot, arrowhead) = corners_of(svg, "#aa0000"), corners_of(svg, "#00aa00")
    assert steps == pytest.approx(np.array([[x[1], y[2]], [x[10], y[2]], [x[10], y[6]], [x[100], y[6]]]), abs=1)
    assert error_bar == pytest.approx(np.array([[x[10], y[2]], [x[10], y[6]]]), abs=1)
    assert dot == pytest.approx(np.array([[x[10], y[4]]] * 2), abs=1)
    assert arrowhead[1] == pytest.approx([x[100], y[8] + (y[8] - y[6]) / 2], abs=2)


@pytest.mark.parametrize(
    ("axis", "labels"),
    [
        (Axis("", -0.5, 0.5, whole_numbers=True), ["0"]),
        (Axis("", -0.5, 2.5, whole_numbers=True), ["0", "1", "2"]),
        (Axis("", 0, 160_000), ["0", "50k", "100k", "150k"]),
        (Axis("", -2.6e6, 0), ["−2.5M", "−2M", "−1.5M", "−1M", "−0.5M", "0"]),
        (Axis("", 1e9, 1e9 + 2, whole_numbers=True), ["1G", "1.000000001G", "1.000000002G"]),
        (Axis("", 200, 2500, log=True), ["200", "500", "1,000", "2,000"]),
        (Axis("", 1e-5, 2, log=True), ["10⁻⁵", "10⁻⁴", "10⁻³", "10⁻²", "10⁻¹", "1"]),
    ],
)
def test_numbers_on_an_axis(axis, labels):
    assert texts_of(drawing.draw([Chart("a", "", [Panel(axis, Axis("", 0, 1, ticks=[]))])])["a"]) == labels


def test_a_plot_shows_nothing_of_those_drawn_before_it():
    names = Axis("y", 0, 1, ticks=[Tick(n / 19, f"g{n}") for n in range(19)])
    shaded = Chart("map", "Map", [Panel(Axis("x", 0, 9), names, [Dividers([0.5], "#333333")], shading=np.eye(4))])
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


@pytest.mark.parametrize("edges", [[0, 50, 1e39], [-1e39, 0, 1e39], [0, 1e-39, 2e-39], list(range(5000))], ids=len)
def test_odd_bins(edges):
    result = kit.run(kit.numbered({"a": [50]}), reweight={"bins": {"x": edges}})
    svg = (result.path / "plots/reweight-0-after.svg").read_text()
    assert "x after reweighting" in texts_of(svg)
    assert len(svg) < 30_000


def test_odd_values_in_histograms():
    columns = {
        "huge": [-1.7e308, 0, 1.7e308, np.inf],
        "tiny": [0, 5e-324, 1e-200, 0],
        "close": [2**62, 2**62 + 1, 2**62 + 4096, 2**62],
        "flag": [True, False, None, True],
        "none": [np.nan] * 4,
    }
    kit.write("a.parquet", columns)
    kit.write("b.parquet", columns)
    result = kit.run({"a": "a.parquet", "b": "b.parquet"}, histograms=list(columns))
    svgs = [path.read_text() for path in sorted(result.path.glob("plots/histogram-*"))]
    assert [texts_of(svg)[1] for svg in svgs] == [f"{name} by class" for name in list(columns)[:4]]
    assert not any(re.search(r"\b(nan|inf)\b", svg) for svg in svgs)


def test_size_with_many_shards_groups_and_jobs():
    result = kit.run(kit.numbered({"a": [50]}), shards={"count": 2})
    manifest, names = versions.resolve("out").manifest, [f"group{n}" for n in range(200)]
    split = manifest.splits["train"]
    split.groups = dict.fromkeys(names, split.groups["a"])
    split.shards = [replace(split.shards[0], groups=dict.fromkeys(names, n % 7), bytes=n) for n in range(10_000)]
    manifest.cut_flow = dict.fromkeys(names, manifest.cut_flow["a"])
    jobs = [JobReceipt("mix", "host", n, 1, n, n, 0, 0) for n in range(1000)]
    source_map = result.jobs[-1].work.source_map
    texts = files.render(manifest, result.path, source_map, Collected(manifest), {}, {"train": {}}, jobs)
    assert len(texts["report.html"].encode()) < 500_000
    assert "193 others" in texts_of(texts["plots/composition-train.svg"])
