"""The first step of a deep check: finding the sources that a version was made of."""

from dataclasses import dataclass
from pathlib import Path

from shardmix import formats
from shardmix.config.loading import validate
from shardmix.config.model import Config
from shardmix.errors import ShardmixError, listing
from shardmix.model.manifest import Manifest
from shardmix.model.sources import Source
from shardmix.model.state import State
from shardmix.stages.catalog import ingest, ledger
from shardmix.stages.catalog.discovery import discover
from shardmix.stages.catalog.footers import Catalog
from shardmix.stages.catalog.schema import views
from shardmix.storage import access, files
from shardmix.storage.workspace import Workspace


@dataclass(frozen=True)
class Original:
    """A source where it is now, and what the manifest says of it."""

    source: Source
    planned_path: str  # its path in the manifest and the plan
    planned_rows: int  # before any transform
    is_touched: bool = False  # It has been written to or replaced since the last run that saw this content.


def find(config: Config, manifest: Manifest, workspace: Workspace) -> list[Original]:
    """The sources that have rows. Where the last run found a source with the same content, it may have moved there."""
    moved = {(entry.identity, entry.content_id): entry for entry in ledger.remembered(workspace)}
    last_settings = State.load(workspace).config
    for each in (config, *([validate(last_settings)] if last_settings else [])):
        access.configure(each.access_by_origin())
    originals, problems = [], []
    for entry in manifest.sources:
        if not entry.file_rows:
            continue
        seen = moved.get((entry.identity, entry.content_id), entry)
        path = seen.path
        try:
            source = discover.source(config, entry.group, entry.name, path, files.status(path))
        except OSError as error:
            problems.append(f"{path}: {error.strerror}")
            continue
        if entry.partitions is not None:
            source.partitions = entry.partitions
        source.generation, source.content_id = entry.generation, source.fingerprint
        source.arrival = entry.arrival
        originals.append(Original(source, entry.path, entry.file_rows, source.fingerprint != seen.fingerprint))
    _refuse(problems)
    return originals


def to_convert(originals: list[Original]) -> list[Source]:
    """The sources that ingest jobs must convert before they can be read."""
    return [each.source for each in originals if formats.needs_ingest(each.source)]


def describe(originals: list[Original], converted: Path) -> None:
    """Give each source its footer, once the ingest jobs have filled `converted`. Raises if a source has changed."""
    bad = ingest.from_cache(to_convert(originals), converted, Catalog(), [])
    bad += Catalog().describe([each.source for each in originals if not formats.needs_ingest(each.source)])[1]
    _refuse([f"{file.path} {file.reason}" for file in bad])
    _refuse([f"{each.source.path} has changed" for each in originals if each.source.footer.rows != each.planned_rows])
    views.apply([each.source for each in originals])


def _refuse(problems: list[str]) -> None:
    if problems:
        raise ShardmixError(f"--deep needs the sources as they were:{listing(problems)}\nRestore them, or omit --deep.")
