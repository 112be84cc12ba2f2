"""`shardmix.yaml` for a data config of weaver's."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from shardmix.cli.weaver.branches import Branches
from shardmix.cli.weaver.data_config import TRAINING_FLAG
from shardmix.cli.weaver.selection import Selection
from shardmix.cli.weaver.weights import Reweighting
from shardmix.cli.weaver.yaml_text import Inline, comment, document, in_lines

_COMMENTS = {
    "groups": comment("Every shard has its share of each group. Relative paths start at the working directory."),
    "rename": comment("These are the names that the data config uses."),
    "columns": comment("The branches that weaver.yaml reads. It computes its variables from them."),
    "derive": comment("These serve the weights, and are not stored."),
    "splits": comment(
        "Rows are split by a stable hash. To split by file or by event, write for example",
        "   train: {files: '*_{0..7}.root'}   or   train: {where: event_no % 10 < 8}",
        "and likewise for the others. With split_key: event_no, the fractions keep each event in one split.",
    ),
    "shuffle": comment("Each shard is a random sample of all files, so weaver can read one at a time."),
    "shards": comment(
        "weaver needs a shard of train and of val for each worker: set multiple_of to GPUs times workers."
    ),
    "reweight": comment("The weights that weaver would make from train. They are written to every split."),
    "execution": "",
}


def settings(
    branches: Branches,
    used: Sequence[str],
    stored: Sequence[str],
    selection: Selection,
    reweighting: Reweighting | None,
    output: str,
) -> dict[str, Any]:
    """`used` are the branches that any setting uses, and `stored` those that weaver will read from the shards."""
    used = [name for name in used if name != TRAINING_FLAG]
    magic = [name for name in used if name in branches.data.options.file_magic]
    rename = branches.renames(used)
    in_order = dict.fromkeys([*(rename.get(name, name) for name in branches.names), *magic])
    reweighting = reweighting or Reweighting()
    everything = {
        "groups": branches.groups(used),
        "output": output,
        "rename": rename,
        "columns": [name for name in in_order if name in stored],
        "where": selection.where and in_lines(selection.where),
        "derive": {name: in_lines(sql) for name, sql in reweighting.derive.items()},
        "exclude_columns": [*reweighting.derive, *(name for name in magic if name not in stored)],
        "splits": {
            "train": Inline(fraction=0.8),
            "val": Inline(fraction=0.1),
            "test": Inline(fraction=0.1, natural=True),
        },
        "shuffle": "global",
        "shards": Inline(size="256MB", multiple_of=1),
        "reweight": reweighting.settings,
        "execution": {"memory": "2GB"},
    }
    return {key: value for key, value in everything.items() if value}


def text(values: dict[str, Any], selection: Selection, data_path: Path, file: Path) -> str:
    name = shlex.quote(str(file))
    head = comment(
        f"Made from {data_path.name}. After these steps, the result's README.md has the command for weaver:",
        f"   shardmix plan {name}",
        f"   shardmix run {name}",
    )
    where = "The selection."
    if selection.has_test_rows:
        where = "The rows of selection and those of test_time_selection. weaver takes each split's own from them."
    if selection.notes:
        where += " weaver.yaml says which part is left to weaver."
    return document(head, values, _COMMENTS | {"where": comment(where)})
