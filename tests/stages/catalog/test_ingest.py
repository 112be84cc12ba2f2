"""The cache of ingested files, when it holds what another release wrote."""

from pathlib import Path

import pytest
from PIL import Image

import kit
from shardmix.storage import disk, packs


def rewrite_summaries(summary):
    """Put `summary` in the place of each cached one, which keeps its files."""
    (pack,) = Path("out").glob(f"**/{packs.CONVERTED}/*.json")
    stored = disk.read_checked(pack)
    changed = {key: summary | {"arrays": record["arrays"]} for key, record in stored.items() if "arrays" in record}
    disk.write_checked(pack, stored | changed)
    return pack


@pytest.mark.parametrize("summary", [{}, {"rows": "many", "columns": 3, "schema": None}])
@pytest.mark.parametrize(("name", "text"), [("a.csv", "id\n1\n2\n"), ("a.jsonl", '{"id": 1}\n{"id": 2}\n')])
def test_a_summary_that_no_longer_parses_is_made_again(name, text, summary):
    Path(name).write_text(text)
    kit.run({"a": name})
    pack = rewrite_summaries(summary)
    pack.with_name("z.json").write_bytes(pack.read_bytes())  # This one is read after the pack that mends it.
    result = kit.checked({"a": name}, seed=1)
    assert result.kinds["ingest"] == 1
    assert sorted(result.column()) == [1, 2]


def test_the_empty_summary_of_an_image_is_still_used():
    Image.new("L", (2, 2)).save("a.png")
    kit.run({"a": "a.png"})
    rewrite_summaries({})
    result = kit.run({"a": "a.png"}, seed=1)
    assert (result.kinds["ingest"], len(result.table())) == (0, 1)
