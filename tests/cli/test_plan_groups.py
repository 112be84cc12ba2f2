"""What `plan` and the report say of the groups' bytes, measure and epochs."""

import re

import pytest

import kit
from shardmix.cli import plan_view

LENGTHS = {"short": 100, "long": 9900}


@pytest.fixture
def groups():
    for name, length in LENGTHS.items():
        kit.write(f"{name}.parquet", {"text": [f"{row:0{length}}" for row in range(100)]}, use_dictionary=False)
    return {name: {"files": f"{name}.parquet", "weight": 1} for name in LENGTHS}


def shown(capsys, groups, **settings):
    """The text, and the cells of each group by their headers."""
    task = kit.pipeline(groups, plan_only=True, shards={"count": 2}, **settings)
    kit.drive(task)
    plan_view.show(task.mix_jobs, [])
    text = capsys.readouterr().out
    headers, *rows = (re.split(r"  +", line.strip()) for line in text.splitlines() if re.match(" (Split|train)", line))
    return text, {row[1]: dict(zip(headers, row, strict=False)) for row in rows}


def test_byte_shares_and_their_warning(capsys, groups):
    text, cells = shown(capsys, groups)
    assert [cells[name]["Share"] for name in LENGTHS] == ["50.0%", "50.0%"]
    assert float(cells["long"]["Share of bytes"][:-1]) == pytest.approx(99, abs=0.5)
    assert "'short' has 50% of the rows and 1% of the bytes" in text
    assert "Warning" not in shown(capsys, {name: group["files"] for name, group in groups.items()})[0]


def test_measure_and_epochs(capsys, groups):
    groups["short"]["max_epochs"] = 2
    settings = {"measure": "octet_length(text)", "total": 119_000}
    text, cells = shown(capsys, groups, **settings)
    headers = ("Rows", "Measure", "Epochs", "Measure in a shard")
    assert [cells["short"][header] for header in headers] == ["200", "20,000", "2 (capped)", "10,000"]
    assert [cells["long"][header] for header in headers] == ["10", "99,000", "0.1", "49,500"]
    assert "max_epochs caps 'short'" in text
    assert "Warning" not in text
    report = (kit.run(groups, shards={"count": 2}, **settings).path / "report.html").read_text().replace("\n", "")
    assert "<td>990,000<td>99,000<td>83.2%<td>0.1" in report
    assert report.count("long<td>5<td>49,500") == 2
