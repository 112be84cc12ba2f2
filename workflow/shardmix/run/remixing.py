"""What the head checks and says under `update: incremental`. `stages/schedule/incremental.py` plans the shards."""

from collections.abc import Iterator, Sequence

from shardmix import units
from shardmix.config.model import Config
from shardmix.model.holdings import HOLDINGS
from shardmix.model.layout import Layout
from shardmix.model.manifest import Manifest
from shardmix.model.sources import Source
from shardmix.run.run import Run
from shardmix.stages.catalog.schema.published_schema import differing_columns
from shardmix.stages.schedule import section_layouts
from shardmix.stages.schedule.dataset_plan import DatasetPlan
from shardmix.stages.schedule.history import History
from shardmix.stages.schedule.incremental import NEW_GENERATIONS

_MOST_NAMES = 5


def one_schema(layouts: list[Layout], history: History) -> list[Layout]:
    """A layout for each generation. One stays only where its columns have the types and meanings of the last."""
    last = layouts[-1]
    fitting = [layout if section_layouts.agree(layout, last) else last for layout in layouts]
    return fitting + [last] * (len(history.generations) + NEW_GENERATIONS - len(layouts))


def report(run: Run, history: History, plan: DatasetPlan, unchanged: Sequence[Source]) -> None:
    """Tell the user which published shards this plan gives up, and why."""
    manifest, same = history.version.manifest, {source.identity for source in unchanged}
    published = {entry.identity for entry in manifest.sources if entry.rows}
    changed = [source for source in plan.sources if source.identity in published - same]
    if columns := differing_columns(history.version, plan.layout.output):
        names = ", ".join(f"'{name}'" for name in columns[:_MOST_NAMES]) + " and more" * (len(columns) > _MOST_NAMES)
        run.warnings.append(
            f"The schema has changed in {names}. All shards have one schema, so this version reuses none of them. "
            "To keep types from changing, use cast. To keep new columns out, set columns and rebuild once."
        )
    vanished = published.difference(source.identity for source in plan.sources)
    run.notes.extend(_generation_notes(history, plan, len(changed), len(vanished)))
    _warn_of_moved_rows(run, manifest, changed)


def _generation_notes(history: History, plan: DatasetPlan, changed: int, vanished: int) -> Iterator[str]:
    planned = dict(zip(plan.paths, plan.keys, strict=True))
    left = {section.generation for section in plan.sections}
    touched = {shard.generation for path, shard in history.shards.items() if planned.get(path) != shard.key}
    events = {"changed": changed, "vanished": vanished}
    causes = " and ".join(f"{units.count(count, 'source')} {event}" for event, count in events.items() if count)
    results = {"remixed": touched & left, "dropped": touched - left}
    if told := [f"{_generations(sorted(numbers))} {result}" for result, numbers in results.items() if numbers]:
        yield f"Incremental update: {causes + ', so ' if causes else ''}{' and '.join(told)}."
    if history.lacks_holdings(results["remixed"]):
        yield (
            f"{history.version.path / HOLDINGS} is lost or damaged. It says which rows each generation holds, so "
            "shards may be written again that could have stayed. No row is lost or doubled by that."
        )


def _generations(numbers: list[int]) -> str:
    if len(numbers) == 1:
        return f"generation {numbers[0]} is"
    if len(numbers) > _MOST_NAMES:
        return f"{len(numbers):,} generations are"
    return f"generations {', '.join(map(str, numbers))} are"


def _warn_of_moved_rows(run: Run, manifest: Manifest, changed: list[Source]) -> None:
    """Without a key, a row's split goes by its place in its file. Nothing tells whether a correction has kept that."""
    if not (changed and _splits_by_place(run.config)):
        return
    rows = {entry.identity: entry.rows for entry in manifest.sources}
    way_out = "With splits by fraction and a split_key, rows keep their split in any place."
    if resized := [source for source in changed if source.footer.rows != rows[source.identity]]:
        source = resized[0]
        run.warnings.append(
            f"{source.path} has changed from {rows[source.identity]:,} to {source.footer.rows:,} rows. Rows are split "
            f"by their place in the file, so those that have moved there may have changed their split. {way_out}"
        )
    else:
        run.notes.append(f"The rows of {changed[0].path} keep their splits if they have kept their places. {way_out}")


def _splits_by_place(config: Config) -> bool:
    splits = config.all_splits.values()
    return config.splits_by_row_number or (len(splits) > 1 and any(split.load_range for split in splits))
