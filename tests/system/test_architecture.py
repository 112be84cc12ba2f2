"""The numbers and paths in docs/architecture.md are those of the code."""

import re

import pytest
import yaml

import kit
from shardmix.plan import keyed

PAGE = " ".join((kit.ROOT / "docs/architecture.md").read_text().split())
PACKAGE = kit.ROOT / "workflow/shardmix"


@pytest.mark.parametrize("shuffle", ["ranges", "global"])
def test_the_row_that_it_follows(shuffle):
    kit.numbered({"a": [1000, 1000], "b": [800]})
    example = re.search(r"```yml\n(.*?)```", (kit.ROOT / "docs/architecture.md").read_text(), re.DOTALL)[1]
    result = kit.run(**yaml.safe_load(example), shuffle=shuffle)
    shards = [shard for job in result.jobs if job.rule in ("mix", "gather") for shard in job.work.shards]
    ((number, row),) = [(number, ids.index(1601)) for number, ids in enumerate(result.by_shard()) if 1601 in ids]
    slot = keyed.shuffled(shards[number].rows, shards[number].salt)[row]
    assert f"**slot {slot} of shard {number}**" in PAGE
    assert f"**row {row} of `train/{result.files()[number].name}`**" in PAGE
    for stream in range(2):
        parts = [iteration["parts"][stream] for iteration in result.plan["iterations"]]
        assert " | ".join(f"{part['start']} to {part['stop']}" for part in parts) in PAGE


@pytest.mark.parametrize("page", ["docs/architecture.md", "CONTRIBUTING.md"])
def test_the_files_that_it_names_exist(page):
    text = (kit.ROOT / page).read_text().replace("formats/xyz.py", "")
    names = re.findall(r"`([a-z_/]+(?:\.py|/))`", text)
    roots = [kit.ROOT, PACKAGE, PACKAGE / "stages", PACKAGE / "formats"]
    assert len(names) > 10
    assert [name for name in names if not any((root / name).exists() for root in roots)] == []


def test_the_map_leaves_no_package_out():
    folders = [path.name for path in PACKAGE.iterdir() if (path / "__init__.py").exists()]
    assert [name for name in folders if f"`{name}/`" not in PAGE] == []
