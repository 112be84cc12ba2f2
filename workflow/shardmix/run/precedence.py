"""Which sources win under `dedupe`, and what the user should know of the outcome.

Of equal rows the first stays, in the order of groups and files. A new file that sorts early would thus take rows from
published ones. `append` cannot allow that. Nor can a rebuild in which the copy may fall into another split, since a
row that was published for validation would then be trained on. There each source has an arrival, which the manifest
keeps, and sources of an earlier arrival win.
"""

from collections.abc import Collection, Sequence

from shardmix import units
from shardmix.config.model import Config
from shardmix.model.manifest import Identity, Manifest
from shardmix.model.sources import Source
from shardmix.run.run import Run
from shardmix.stages.scan.dedupe.index import DedupeIndex

_WAY_OUT = "With splits by fraction and one of its columns as split_key, all copies of a row have the same split."


def _copies_may_be_split_apart(config: Config) -> bool:
    splits = config.all_splits.values()
    by_value = (config.split_key or config.keep_together) in (config.dedupe or ())
    return len(splits) > 1 and not (by_value and all(split.fraction for split in splits))


def assign_arrivals(config: Config, sources: Sequence[Source], published: Manifest | None) -> None:
    """Give published sources the arrival that they had, and new ones the next. Elsewhere all stay at 0."""
    if not (published and config.dedupe):
        return
    if config.grows or _copies_may_be_split_apart(config):
        arrivals = {entry.identity: entry.arrival for entry in published.sources if entry.rows}
        newest = 1 + max(arrivals.values())
        for source in sources:
            source.arrival = arrivals.get(source.identity, newest)


def report(run: Run, index: DedupeIndex, sources: Sequence[Source], unchanged: Sequence[Source]) -> None:
    """Add to the run's warnings and notes, once the index has all its verdicts."""
    verdicts = list(index.verdicts())
    run.warnings.extend(_null_warnings(sum(verdict.nulls for _, verdict in verdicts)))
    if run.previous_manifest:
        run.warnings.extend(_departure_warnings(run.config, unchanged, run.previous_manifest))
    losers = {source.identity for source, verdict in verdicts if verdict.copies}
    run.notes.extend(_order_notes(run.config, sources, losers))


def _null_warnings(nulls: int) -> list[str]:
    if nulls < 2:
        return []
    return [
        f"dedupe: {units.count(nulls, 'row')} have only nulls in its columns. They count as equal, so one of them "
        "stays. To keep them apart, add a column to dedupe in which they differ."
    ]


def _departure_warnings(config: Config, unchanged: Sequence[Source], published: Manifest) -> list[str]:
    """Warn where a file that may have won against a copy in another split has left or changed."""
    if not (published.config.get("dedupe") and _copies_may_be_split_apart(config)):
        return []
    present = {source.identity for source in unchanged}
    gone = [entry.path for entry in published.sources if entry.rows and entry.identity not in present]
    if not (gone and present):
        return []
    return [
        f"dedupe: {gone[0]} has left or changed. A row that was published may now be replaced by a copy in another "
        f"split. {_WAY_OUT}"
    ]


def _order_notes(config: Config, sources: Sequence[Source], losers: Collection[Identity]) -> list[str]:
    """Name a file of the latest arrival that has lost rows, and that comes before a file of an earlier one."""
    newest = max(source.arrival for source in sources)
    early = None
    for source in () if config.grows else sources:
        if source.arrival == newest and source.identity in losers:
            early = early or source
        elif early and source.arrival < newest:
            return [
                f"dedupe: {early.path} comes before files that were published earlier, but their rows win, so that "
                "none moves to another split. A new output goes by the order of groups and files alone."
            ]
    return []
