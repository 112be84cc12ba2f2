"""What follows from a plan is built once, and a lost record of a plan is named."""

import os
import shutil
from unittest import mock

import pytest

import kit
from shardmix.stages.export.planning import ExportPlan
from shardmix.stages.tally.planning import Tallies


def test_a_run_plans_its_exports_and_tallies_once():
    groups = kit.numbered({"a": [30, 20]})
    for _ in ("published", "unchanged"):
        with (
            mock.patch.object(ExportPlan, "of", wraps=ExportPlan.of) as exports,
            mock.patch.object(Tallies, "of", wraps=Tallies.of) as tallies,
        ):
            kit.run(groups, shards={"count": 2}, histograms={"id": [0, 25, 50]})
        assert (exports.call_count, tallies.call_count) == (1, 1)


@pytest.mark.parametrize("damage", [None, "lost", "pieces"])
def test_a_remix_names_lost_holdings(damage):
    settings = {"shards": {"rows": 20}, "update": "incremental", "allow_shrink": True}
    groups = kit.numbered({"a": [40, 40]})
    kit.run(groups, **settings)
    kit.numbered({"a": [40]}, start=80, first_file=2)
    path = kit.run(groups, **settings).path / "holdings.json"
    shutil.rmtree("out/.work")
    if damage == "lost":
        path.unlink()
    elif damage:
        path.write_text(path.read_text().replace('"pieces": "e', '"pieces": "A'))
    os.unlink(sorted(os.scandir("data/a"), key=lambda entry: entry.name)[0])
    result = kit.checked(groups, **settings)
    assert sorted(result.column()) == list(range(40, 120))
    assert ("holdings.json is lost or damaged" in result.summary) == bool(damage)
