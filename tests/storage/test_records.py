"""Records as JSON."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pytest

from shardmix.storage import records


class Point(NamedTuple):
    x: int
    y: int


@dataclass
class Shape:
    name: str = field(metadata=records.stored_as("title"))
    corners: list[Point]
    notes: dict[str, str] | None = field(default=None, metadata=records.OPTIONAL)


def test_every_field_is_stored_by_name():
    stored = {"title": "a", "corners": [{"x": 1, "y": 2}]}
    assert records.to_json(Shape("a", [Point(1, 2)])) == stored
    assert records.to_json(Shape("a", [], {}))["notes"] == {}
    assert records.from_json(Shape, stored | {"later": 1}) == Shape("a", [Point(1, 2)])


def test_a_named_tuple_is_also_read_from_a_list():
    assert records.from_json(Shape, {"title": "a", "corners": [[1, 2]]}).corners[0].y == 2


def test_a_file_name_that_is_not_utf8_is_kept():
    shape = Shape("caf\udce9", [], {"\udcff": "\udcfe"})
    records.save(Path("a.json"), shape)
    assert records.load(Shape, Path("a.json")) == shape


@pytest.mark.parametrize("content", ["", "[]", "{}", '{"title": "a"}', '{"title": "a", "corners": [[1]]}'])
def test_a_file_of_another_form_gives_nothing(content):
    Path("a.json").write_text(content)
    assert records.load(Shape, Path("a.json")) is None
