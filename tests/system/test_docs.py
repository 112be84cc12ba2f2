"""The manual's configs and examples run, and its links and commands exist."""

import re
from pathlib import Path

import pytest
import typer

import kit
from shardmix.cli.app import app
from shardmix.config import loading
from shardmix.run import demo

PAGES = [*kit.ROOT.glob("*.md"), kit.ROOT / "config/README.md", *sorted(kit.ROOT.glob("docs/*.md"))]
BASE = {"groups": {"QCD": "data/QCD_*.parquet", "Res2P": "data/Res2P_*.parquet"}, "output": "results/jets"}
# These pages show what their configs give for the files of `shardmix demo`.
WITH_REAL_OUTPUT = {"rows", "splits", "dedupe", "reweighting", "report"}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def with_blocks(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language)], ids=lambda page: page.name
    )


def examples(page, language):
    """Each block of this language, with the lines of the `text` block right after it, if there is one."""
    pattern = rf"^```{language}\n(.*?)^```\n(?:\n```text\n(.*?)^```)?"
    found = re.findall(pattern, page.read_text(), re.DOTALL | re.MULTILINE)
    return [(code, shown.splitlines()) for code, shown in found]


def without_sizes(line):
    """A shard's size on disk depends on the version of the Parquet writer."""
    return re.sub(r"[\d.]+ [kM]B", "", line)


@with_blocks("yaml")
def test_configs(page):
    shows_output = page.stem in WITH_REAL_OUTPUT
    if shows_output:
        demo.write_missing(Path("data"))
    else:
        demo.write_missing(Path("data"), 300, {"Res34P": 1, "QCD": 2, "Res2P": 2})
    for number, (text, shown) in enumerate(examples(page, "yaml")):
        Path("c.yaml").write_text(text)
        result = kit.checked(**BASE | loading.read_yaml(Path("c.yaml")) | {"output": f"out{number}"})
        assert result.files()
        if shows_output:  # The indented lines of a summary describe the rows. The others have times and paths.
            about_rows = {without_sizes(line) for line in shown if line.startswith("  ")}
            assert about_rows <= set(map(without_sizes, result.summary.splitlines()))


@pytest.mark.trainers
@with_blocks("python")
def test_python(page):
    demo.write_missing(Path("data"))
    kit.run(**BASE, shards={"count": 2})
    Path("example.py").write_text("\n".join(blocks(page, "python")))
    printed = kit.command("python", "example.py").stdout
    assert printed.splitlines() == [line for _, shown in examples(page, "python") for line in shown]


def anchors(page):
    """The places that a link can name: the headings, spelled as GitHub does, and explicit anchors."""
    text = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.+)", text, re.MULTILINE)
    explicit = re.findall(r'<a id="(.+?)">', text)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings} | set(explicit)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_commands(page):
    text = page.read_text()
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", text):
        assert anchor in anchors(page.parent / target if target else page), f"{target}#{anchor}"
    commands = typer.main.get_command(app).commands
    assert set(
        re.findall(
            r"(?:^|[`(/])shardmix ([a-z]+)", "\n".join([*blocks(page, "sh"), *re.findall("`[^`\n]+`", text)]), re.M
        )
    ) <= set(commands)
    targets = re.findall(r"^([a-z-]+):", (kit.ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"`make ([a-z-]+)", text)) <= set(targets)
