"""The step of a run that puts the results of transforms in the place of the sources' own rows."""

from collections.abc import Generator, Iterator

from shardmix.errors import InputError, listing
from shardmix.model.jobs import Stage
from shardmix.model.manifest import Manifest, TransformEntry
from shardmix.model.sources import Source
from shardmix.run.arrivals import REBUILD, unchanged_files
from shardmix.run.run import Run
from shardmix.stages.catalog.footers import Catalog
from shardmix.stages.catalog.ledger import ContentLedger
from shardmix.stages.catalog.transform import code, consent
from shardmix.stages.catalog.transform.results import Transforms
from shardmix.stages.schedule import per_file
from shardmix.storage import packs


class Transforming:
    """Applies the groups' transforms. Their code is found at once, so that a fault is refused before any job runs."""

    def __init__(self, run: Run, ledger: ContentLedger) -> None:
        self._run, self._ledger = run, ledger
        self._codes = code.of_groups(run.config)
        self.keys: list[str] = []  # of the cached results that are in use
        run.transforms = {group: TransformEntry(own.digest, own.directory) for group, own in self._codes.items()}
        if run.appending_to:
            self._refuse_edits(run.appending_to.version.manifest)

    def sources(self, sources: list[Source], catalog: Catalog) -> Generator[Stage, None, list[Source]]:
        """The sources, in the same order, with the rows that their transforms make of them."""
        run = self._run
        if not self._codes:
            return sources
        transforms = Transforms(self._codes, sources, run.workspace.cache(packs.TRANSFORMED))
        for own in self._codes.values() if run.live else ():
            consent.record(run.workspace, own)
        if jobs := per_file.transform_jobs(transforms, run.sizing):
            yield Stage(jobs)
        self.keys = transforms.keys
        results = transforms.results(run.config.schema_rule, catalog)
        if run.appending_to and not run.remixes:
            self._refuse_other_results(results)
        run.warnings.extend([*transforms.warnings(), *self._split_warnings(results)])
        return results

    def _refuse_edits(self, published: Manifest) -> None:
        update = f"update: {self._run.config.update}"
        for group in self._run.config.groups:
            then, now = published.transforms.get(group), self._codes.get(group)
            if then and now and then.digest != now.digest:
                raise InputError(
                    f"{update} needs the transform that made the published shards, but one of the settings or "
                    f"files of {now.function} has been edited:{listing(now.fingerprints)}\nRestore it, or {REBUILD}"
                )
            if bool(then) != bool(now):
                raise InputError(
                    f"{update} needs the settings of the published shards, but the group '{group}' has "
                    f"{'lost its' if then else 'got a'} transform. Change that back, or {REBUILD}"
                )

    def _refuse_other_results(self, sources: list[Source]) -> None:
        """Refuse a changed result for a published file, since it would hide which rows are published and which wait."""
        published = unchanged_files(self._run, sources, self._ledger)
        if other := [source.path for source, entry in published if source.has_other_result_than(entry)]:
            raise InputError(
                f"update: append keeps the published rows, but the transform now makes other ones of:{listing(other)}\n"
                "It is not deterministic, or something that it uses has changed, or new files have changed the type "
                "of a column that it reads, which `cast` prevents. Undo that and run once with "
                f"--forcerun transform, or {REBUILD}"
            )

    def _split_warnings(self, sources: list[Source]) -> Iterator[str]:
        """Warn where a transform affects the splits, which without a key go by each row's number in the result."""
        if not self._run.config.splits_by_row_number:
            return
        if grown := [each for each in sources if each.transformed and each.footer.rows > each.transformed.entry.read]:
            yield (
                f"The transform makes several rows of one, as in {grown[0].path}, and each is split on its own. "
                "To keep them in one split, set split_key to a column that they share."
            )
        published = unchanged_files(self._run, sources, self._ledger)
        if moved := [source for source, entry in published if source.footer.rows != entry.rows]:
            yield (
                f"The transform gives other rows of {moved[0].path} than were published, so rows have moved between "
                "splits. With split_key, rows keep their split under any transform."
            )
