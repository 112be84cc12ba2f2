"""Formats that must be read whole before they can be planned with. Jobs do that once, and the result is cached."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from shardmix import formats
from shardmix.errors import BadFileError, first_line
from shardmix.model import cache_keys
from shardmix.model.jobs import JobContext
from shardmix.model.sources import Source
from shardmix.stages.catalog.discovery.discover import Skipped
from shardmix.stages.catalog.footers import Catalog, briefly
from shardmix.storage import files, packs, retries

Record = dict[str, Any]


@dataclass
class IngestWork:
    folder: Path
    sources: list[Source]


def key_of(source: Source) -> str:
    return cache_keys.conversion(source, formats.FORMATS[source.format].revision)


def examine(source: Source, target: Path | None) -> Record:
    """Go through one source. Its rows are stored at `target`, if its format needs that."""
    try:
        return retries.call(source.path, lambda: formats.ingester(source).ingest(source, target))
    except BadFileError as error:
        return {"bad": str(error)}
    except OSError as error:
        if error.errno and error.filename != source.path:
            raise
        return {"bad": f"cannot be read: {error.strerror or first_line(error)}"}


def ingest(work: IngestWork, context: JobContext) -> None:
    writer = packs.PackWriter(work.folder)
    done = packs.read(work.folder, Record) if len(work.sources) > 1 else {}
    for number, source in enumerate(work.sources):
        if key_of(source) not in done:
            target = writer.path(f"{number}.parquet")
            record = examine(source, target)
            source.check_unchanged()
            if "bad" in record:
                target.unlink(missing_ok=True)
            elif target.exists():
                writer.attach("table", target)
            writer.add(key_of(source), record)
        context.advance()
    writer.seal()


def attach(source: Source, path: Path) -> Source:
    """Make the stored rows at `path` the source's. Their footer is still to be read."""
    status = files.status(str(path))
    source.converted = Source("", path.name, str(path), status.size, status.modified, status.fingerprint)
    return source.converted


def settle(sources: Sequence[Source], records: Sequence[Record], warnings: list[str]) -> list[Skipped]:
    """Give the good sources their footers, with types that are settled over all of them. Gives the bad ones."""
    pairs = list(zip(sources, records, strict=True))
    warnings += briefly((source, record.get("warnings", ())) for source, record in pairs)
    for reader in dict.fromkeys(map(formats.ingester, sources)):
        if own := [(s, record) for s, record in pairs if formats.ingester(s) is reader and "bad" not in record]:
            reader.settle([source for source, _ in own], [record for _, record in own])
            for source, _ in own:
                source.footer = replace(source.footer, revision=formats.FORMATS[source.format].revision)
    return [Skipped(s.group, s.name, s.path, record["bad"]) for s, record in pairs if "bad" in record]


def from_cache(sources: Sequence[Source], folder: Path, catalog: Catalog, warnings: list[str]) -> list[Skipped]:
    cached = packs.read(folder, Record)
    records = [cached[key_of(source)].result for source in sources]
    tables = [attach(source, path) for source in sources if (path := cached[key_of(source)].file("table"))]
    if bad := catalog.describe(tables)[1]:
        for file in bad:
            Path(file.path).unlink()
        raise BadFileError(f"The converted file {bad[0].path} {bad[0].reason}. It was removed: run again.")
    return settle(sources, records, warnings)
