"""The commented config that `shardmix init` writes."""

import json
import re
from collections.abc import Sequence

from shardmix.config.storage import refuse_secrets
from shardmix.errors import InputError

_TEMPLATE = """\
# Look at the plan with `shardmix plan {file}`, then start it with `shardmix run {file}`.
# Relative paths start at the working directory.
groups:
{groups}
output: {output}
seed: 0

shards: {{size: 512MB}}     # or {{count: 200}} or {{rows: 100000}}; multiple_of: 8 rounds the count up
shuffle: ranges           # one pass. Use global if the rows are ordered within the files

# columns: [part_*, jet_*]
# where: jet_pt > 200
# splits: {{train: {{fraction: 0.9}}, val: {{fraction: 0.1}}}}

execution:
  memory: 2GB             # for each job
"""


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def patterns_by_group(arguments: Sequence[str]) -> dict[str, list[str]]:
    """Each argument is `name:glob`, as in weaver. Globs with no name form the group `data`."""
    groups: dict[str, list[str]] = {}
    for argument in arguments:
        named = re.fullmatch(r"([^:/]+):(?!//)(.*)", argument)
        name, pattern = named.groups() if named else ("data", argument)
        if not pattern:
            raise InputError(f"'{argument}' names no files. Write it as {name}:'folder/*.parquet', with no space.")
        try:
            refuse_secrets(pattern)
        except ValueError as error:
            raise InputError(f"Group '{name}': {error}.") from None
        groups.setdefault(name, []).append(pattern)
    return groups


def config_text(groups: dict[str, list[str]], output: str, file: str) -> str:
    lines = [f"  {_quoted(name)}: {_quoted(files[0] if len(files) == 1 else files)}" for name, files in groups.items()]
    return _TEMPLATE.format(groups="\n".join(lines), output=_quoted(output), file=" ".join(file.split()))
