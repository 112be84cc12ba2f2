"""Sources that must be read to the end before a run can be planned, such as CSV files and images.

The head asks which of them are `missing` from the cache, and jobs `ingest` those. Each job caches a summary of the file
and, for text, its rows as Parquet. `from_cache` then gives every source its footer.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from shardmix import formats
from shardmix.errors import BadFileError, DamagedWorkError, first_line
from shardmix.formats.protocol import Summary
from shardmix.model import cache_keys
from shardmix.model.jobs import JobContext
from shardmix.model.manifest import SkippedFile
from shardmix.model.sources import Source
from shardmix.model.work import IngestWork
from shardmix.stages.catalog.footers import Catalog, briefly
from shardmix.storage import files, packs, retries


@dataclass(frozen=True)
class BadFile:
    """What is cached in the place of a summary for a file that cannot be read."""

    bad: str  # the reason


Outcome = Summary | BadFile
_TABLE = "table"  # the name under which the converted rows are attached to a summary


def key_of(source: Source) -> str:
    """The source's key in the cache. Copies of one file have the same."""
    settings = formats.ingester(source).further_settings(source)
    return cache_keys.conversion(source, formats.FORMATS[source.format].revision, settings)


def missing(sources: Sequence[Source], folder: Path) -> list[Source]:
    """The sources that the cache at `folder` has no usable outcome for, with only one of several copies."""
    cached = _cached(sources, folder)
    return list({key: source for source in sources if (key := key_of(source)) not in cached}.values())


def _cached(sources: Sequence[Source], folder: Path) -> dict[str, packs.Cached[Outcome]]:
    """The cached outcomes of these sources, by key. One that does not fit its reader's `summary_type` is left out."""
    from pydantic import Field

    keys_by_type = defaultdict(list)
    for source in sources:
        keys_by_type[formats.ingester(source).summary_type].append(key_of(source))
    found: dict[str, packs.Cached[Outcome]] = {}
    for summary_type, keys in keys_by_type.items():
        # BadFile is tried first, since a summary whose fields all have defaults would fit it too.
        kind: Any = Annotated[BadFile | summary_type, Field(union_mode="left_to_right")]
        outcomes = packs.read(folder, kind)
        found |= {key: outcomes[key] for key in keys if key in outcomes}
    return found


def examine(source: Source, target: Path | None) -> Outcome:
    """Have the source's reader go through it, and store its rows at `target` if the format needs that."""
    try:
        summary: Summary = retries.call(source.path, lambda: formats.ingester(source).ingest(source, target))
    except BadFileError as error:
        return BadFile(str(error))
    except OSError as error:
        if error.errno and error.filename != source.path:
            raise  # It is about another file, as when the disk of `target` is full.
        return BadFile(f"cannot be read: {error.strerror or first_line(error)}")
    return summary


def ingest(work: IngestWork, context: JobContext) -> None:
    """The job: examine each source, and cache the outcome. What an earlier attempt finished is not done again."""
    writer = packs.PackWriter(work.folder)
    done = _cached(work.sources, work.folder) if len(work.sources) > 1 else {}
    for number, source in enumerate(work.sources):
        if key_of(source) not in done:
            target = writer.path(f"{number}.parquet")
            outcome = examine(source, target)
            source.check_unchanged()
            if isinstance(outcome, BadFile):
                target.unlink(missing_ok=True)
            elif target.exists():
                writer.attach(_TABLE, target)
            writer.add(key_of(source), outcome)
        context.advance()
    writer.seal()


def attach(source: Source, path: Path) -> Source:
    """Make the Parquet file at `path` the source's `converted` rows, and give that. It has no footer yet."""
    source.converted = table_at(path)
    return source.converted


def table_at(path: Path) -> Source:
    """A Parquet file that a job has written, as a source without a footer."""
    status = files.status(str(path))
    return Source("", path.name, str(path), status.size, status.modified, status.fingerprint)


def describe_cached(tables: list[Source], catalog: Catalog) -> None:
    """Give footers to files in a cache. Damaged ones are removed, so that the next run makes them again."""
    _, damaged = catalog.describe(tables)
    if damaged:
        for file in damaged:
            Path(file.path).unlink()
        raise BadFileError(f"The converted file {damaged[0].path} {damaged[0].reason}. It was removed: run again.")


def assign_footers(sources: Sequence[Source], outcomes: Sequence[Outcome], warnings: list[str]) -> list[SkippedFile]:
    """Give each good source its footer, with types that suit all sources of its reader. Returns the bad sources.

    `outcomes` are in the order of `sources`. The readers' warnings are added to `warnings`.
    """
    pairs = list(zip(sources, outcomes, strict=True))
    good = [(source, outcome) for source, outcome in pairs if isinstance(outcome, Summary)]
    warnings += briefly((source, summary.warnings) for source, summary in good)
    for reader in dict.fromkeys(formats.ingester(source) for source, _ in good):
        own_sources, summaries = zip(*(pair for pair in good if formats.reader(pair[0]) is reader), strict=True)
        for source, footer in zip(own_sources, reader.describe_all(own_sources, summaries), strict=True):
            source.footer = replace(footer, revision=formats.FORMATS[source.format].revision)
    return [
        SkippedFile(source.group, source.name, source.path, outcome.bad)
        for source, outcome in pairs
        if isinstance(outcome, BadFile)
    ]


def from_cache(sources: Sequence[Source], folder: Path, catalog: Catalog, warnings: list[str]) -> list[SkippedFile]:
    """Do what `assign_footers` does, once the cache at `folder` has all sources. `catalog` describes their tables."""
    cached = _cached(sources, folder)
    try:
        entries = [cached[key_of(source)] for source in sources]
    except KeyError:
        raise DamagedWorkError(f"A file in {folder}") from None
    tables = []
    for source, entry in zip(sources, entries, strict=True):
        if table := entry.file(_TABLE):
            source.converted_file = table
            tables.append(attach(source, table.path))
    describe_cached(tables, catalog)
    return assign_footers(sources, [entry.result for entry in entries], warnings)
