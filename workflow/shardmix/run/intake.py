"""The start of a run: from the files that were found to sources with footers, content ids and one layout."""

import copy
from collections.abc import Generator, Iterator

import pyarrow as pa

from shardmix import formats
from shardmix.errors import InputError
from shardmix.model.jobs import Stage
from shardmix.model.layout import Layout
from shardmix.model.manifest import SkippedFile
from shardmix.model.sources import Source
from shardmix.run import arrivals
from shardmix.run.run import Run
from shardmix.run.transforming import Transforming
from shardmix.stages.catalog import ingest
from shardmix.stages.catalog.footers import Catalog, reader_warnings
from shardmix.stages.catalog.ledger import ContentLedger
from shardmix.stages.catalog.schema import views
from shardmix.stages.catalog.schema.layout import build_layout
from shardmix.stages.schedule import per_file
from shardmix.storage import packs


class Intake:
    def __init__(self, run: Run, ledger: ContentLedger) -> None:
        self._run, self._ledger = run, ledger
        self._converted_folder = run.workspace.cache(packs.CONVERTED)
        self.converted: list[str] = []  # the cache keys of the conversions and transformed rows that are read

    def sources(self, files: list[Source]) -> Generator[Stage, None, list[Source]]:
        """The files that can be read, in order of generation. The others are added to the run's bad files."""
        run = self._run
        if run.appending_to:
            arrivals.refuse_other_settings(run.config, run.appending_to.version.manifest)
        transforming = Transforming(run, self._ledger)
        catalog = Catalog(run.workspace.work / "catalog.json")
        sources = self._read_footers(files, catalog)
        yield from self.assign_content_ids(sources)
        sources = yield from self._convert(sources, catalog)
        views.refuse_unknown_names(run.config, sources)
        views.apply(sources)
        if run.appending_to and not run.remixes:
            arrivals.refuse_other_views(sources, run.appending_to.version.manifest)
        run.warnings.extend(reader_warnings(sources))
        if run.previous_manifest:
            arrivals.refuse_shrinking(run, run.previous_manifest, sources)
        sources = yield from transforming.sources(sources, catalog)
        self.converted += transforming.keys
        if run.live:
            catalog.save(prune=True)
            self._ledger.save(sources)
        if run.appending_to:
            sources = arrivals.assign_generations(sources, run.appending_to)
            if not run.remixes:
                arrivals.refuse_changes(sources, run.appending_to, self._ledger)
        return sources

    def _read_footers(self, files: list[Source], catalog: Catalog) -> list[Source]:
        _, bad = catalog.describe([file for file in files if not formats.needs_ingest(file)])
        if self._run.live:  # A run that is refused for one bad file need not read the others' footers again.
            catalog.save(prune=False)
        return self._without(files, bad)

    def assign_content_ids(self, sources: list[Source]) -> Iterator[Stage]:
        undecided = self._ledger.assign(sources)
        if self._run.scope.redoes("digest"):
            undecided = [source for source in sources if source.checksummed or source.earlier_fingerprints]
        if undecided:
            yield Stage(per_file.digest_jobs(undecided, self._run.sizing))
            self._ledger.reload()
            self._ledger.assign(sources)

    def _convert(self, sources: list[Source], catalog: Catalog) -> Generator[Stage, None, list[Source]]:
        """Give footers to the sources that have none of their own, such as CSV files."""
        if not (others := [source for source in sources if formats.needs_ingest(source)]):
            return sources
        if jobs := per_file.ingest_jobs(others, self._converted_folder, self._run.sizing):
            yield Stage(jobs)
        self.converted = list(map(ingest.key_of, others))
        return self._without(sources, ingest.from_cache(others, self._converted_folder, catalog, self._run.warnings))

    def _without(self, sources: list[Source], bad: list[SkippedFile]) -> list[Source]:
        """Leave the bad files out, or refuse them, as the config says."""
        self._run.found.bad += bad
        arrivals.refuse_bad(self._run.config, self._run.found.bad)
        lost = {file.identity for file in bad}
        return [source for source in sources if source.identity not in lost]

    def layouts(self, sources: list[Source]) -> list[Layout]:
        """A layout for each generation, from the sources up to it. New categories thus never change an old shard.

        Under `incremental` there is one for all, since those sources may be gone. The holdings then keep old shards.
        """
        if self._run.previous and self._run.remixes and not self._only_switches(sources):
            return [build_layout(self._run.config, sources, self._run.previous.manifest.column_names)]
        layouts: list[Layout] = []
        seen: set[object] = set()
        for generation in range(sources[-1].generation + 1):
            shapes = {_shape(source) for source in sources if source.generation == generation}
            if shapes <= seen:
                layouts.append(layouts[-1])
            else:
                so_far = [source for source in sources if source.generation <= generation]
                layouts.append(build_layout(self._run.config, so_far))
            seen |= shapes
        return layouts

    def _only_switches(self, sources: list[Source]) -> bool:
        """Whether another kind of `update` has published the last version, and all its sources are as they were."""
        manifest = self._run.previous_manifest
        assert manifest
        published = sum(bool(entry.rows) for entry in manifest.sources)
        return manifest.config["update"] != "incremental" and len(self.unchanged(sources)) == published

    def unchanged(self, sources: list[Source]) -> list[Source]:
        """Those of the sources that are published, with the content and the transformed rows that they have now."""
        files = arrivals.unchanged_files(self._run, sources, self._ledger)
        return [source for source, entry in files if not source.has_other_result_than(entry)]

    def types_among(self, sources: list[Source]) -> pa.Schema:
        """The types of the input columns if there were only these sources. It is empty if they would be refused."""
        copies = [copy.copy(source.stored) for source in sources]
        texts = [source for source in copies if formats.needs_ingest(source)]
        ingest.from_cache(texts, self._converted_folder, Catalog(), [])
        try:
            views.apply(copies)
            return build_layout(self._run.config, copies).inputs
        except InputError:
            return pa.schema([])


def _shape(source: Source) -> object:
    """All of a source that a layout depends on. Files with equal schemas share one schema object."""
    footer, folders = source.footer, source.partitions
    return id(footer.schema), source.group, repr(footer.categories), *folders, None in folders.values()
