"""The section "Adding a format" of CONTRIBUTING.md, followed step by step in a copy of the repository."""

import os
import re
import shutil
from pathlib import Path

import kit

COPIED = ["workflow/shardmix", "workflow/schemas", "config", "tests"]


def test_the_format_of_the_guide_meets_the_contract():
    guide = (kit.ROOT / "CONTRIBUTING.md").read_text().partition("\n## Adding a format")[2].partition("\n## ")[0]
    reader, line, writer = re.findall(r"^```py\n(.*?)^```", guide, re.DOTALL | re.MULTILINE)
    reader_file, table_file, test_file = map(Path, re.findall(r"`((?:workflow|tests)/\S+\.py)`", guide))
    for folder in COPIED:
        shutil.copytree(kit.ROOT / folder, folder)
    shutil.copy(kit.ROOT / "pyproject.toml", ".")
    environment = os.environ | {"PYTHONPATH": str(Path("workflow").absolute())}
    contract = ("python", "-m", "pytest", "-q", "--basetemp=tmp", test_file, "-k", "xyz")

    reader_file.write_text(reader)
    table_file.write_text(table_file.read_text().removesuffix("}\n") + line + "}\n")
    assert "needs a function write_xyz" in kit.command(*contract, "-x", code=1, env=environment).stdout

    test_file.write_text(f"{test_file.read_text()}\n\n{writer}")
    assert re.search(r"^\d+ passed", kit.command(*contract, env=environment).stdout, re.MULTILINE)

    kit.command("python", "-m", "shardmix.config.reference", env=environment)
    assert "`xyz`" in Path("config/README.md").read_text()
    assert '"xyz"' in Path("workflow/schemas/config.schema.json").read_text()
