"""What the tests of transforms share."""

import textwrap
from pathlib import Path

from shardmix.stages.catalog.transform import batches, parts

IMPORTS = "import os, sys\nimport numpy as np, polars as pl, pyarrow as pa\n"


def code(text, file="steps.py"):
    """Write a file of code that defines `f`, and give the setting that names it."""
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text(IMPORTS + textwrap.dedent(text))
    return f"{file}:f"


def returning(expression, file="steps.py"):
    return code(f"def f(batch, **args):\n    return {expression}\n", file)


def shrink(monkeypatch, part_rows=40, batch_rows=15):
    """Let a small file have several parts and batches."""
    monkeypatch.setattr(parts, "_PART_ROWS", part_rows)
    monkeypatch.setattr(batches, "_BATCH_ROWS", batch_rows)
