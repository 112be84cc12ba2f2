"""The JSON schema and the reference tables, generated from the model. `make docs` writes them."""

import json
from pathlib import Path

from pydantic.fields import FieldInfo

from shardmix.config import bins, export, model, reweighting, sections, storage
from shardmix.config.base import ConfigSection

MARKER = "<!-- Generated from the model by `make docs`. -->"
_SECTIONS: dict[str, type[ConfigSection]] = {
    "Top level": model.Config,
    "`groups.NAME`": sections.Group,
    "`groups.NAME.read`": sections.Read,
    "`groups.NAME.storage`": storage.Storage,
    "`transform`": sections.Transform,
    "`shards`": sections.Shards,
    "`splits.NAME`": sections.Split,
    "`reweight`": reweighting.Reweight,
    "A range of bins": bins.BinRange,
    "`export`": export.Export,
    "`export.hdf5`": export.Hdf5Export,
    "`export.hdf5.datasets.NAME`": export.Hdf5Dataset,
    "`parquet`": sections.Parquet,
    "`execution`": sections.Execution,
}


def json_schema() -> str:
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **model.Config.model_json_schema()}
    return json.dumps(schema, indent=1, ensure_ascii=False) + "\n"


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default == model.ALL_ROWS:
        return "`[0, 1]`"
    if isinstance(field.default, bool):
        return f"`{str(field.default).lower()}`"
    return f"`{field.default}`" if isinstance(field.default, str | int) else ""


def tables() -> str:
    lines = []
    for title, section in _SECTIONS.items():
        lines += ["", f"## {title}", "", "| Key | Default | Meaning |", "|---|---|---|"]
        for name, field in section.model_fields.items():
            meaning = " ".join(str(field.description).split())
            lines.append(f"| `{field.alias or name}` | {_default(field)} | {meaning} |")
    return "\n".join(lines) + "\n"


def generated(root: Path) -> dict[Path, str]:
    """Each generated file of the repository at `root`, with the text that it should have."""
    readme = root / "config/README.md"
    introduction = readme.read_text().partition(MARKER)[0]
    return {readme: f"{introduction}{MARKER}\n{tables()}", root / "workflow/schemas/config.schema.json": json_schema()}


if __name__ == "__main__":
    for path, text in generated(Path.cwd()).items():
        path.write_text(text)
