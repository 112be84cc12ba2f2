"""The first stages of a run: from the files that were found to sources with footers, tokens and one schema."""

import copy
from collections.abc import Generator

import pyarrow as pa

from shardmix import formats
from shardmix.config.model import Config
from shardmix.config.shaping import files_of
from shardmix.errors import InputError
from shardmix.model.jobs import Stage
from shardmix.model.layout import Layout
from shardmix.model.sources import Source, hive_values
from shardmix.model.state import State
from shardmix.model.versions import Json
from shardmix.run import arrivals
from shardmix.stages.catalog import ingest
from shardmix.stages.catalog.digests import ContentLedger
from shardmix.stages.catalog.discovery.discover import Discovery, Skipped
from shardmix.stages.catalog.footers import Catalog, reader_warnings
from shardmix.stages.catalog.schema.layout import build_layout
from shardmix.stages.schedule import per_file
from shardmix.stages.schedule.history import History
from shardmix.stages.schedule.site import JobSizing
from shardmix.storage import packs
from shardmix.storage.workspace import Workspace


class Intake:
    def __init__(
        self,
        config: Config,
        workspace: Workspace,
        sizing: JobSizing,
        published: Json | None,
        history: History | None,
        live: bool,
    ) -> None:
        """`published` is the last manifest, and `history` is given where the run appends to it."""
        self._config, self._workspace, self._sizing = config, workspace, sizing
        self._published, self._live = published, live
        self._history = history
        self.ledger = ContentLedger(workspace, published["sources"] if published else [])
        self.converted: list[str] = []  # the keys of the ingested sources

    def sources(self, sources: list[Source], found: Discovery) -> Generator[Stage, None, list[Source]]:
        """The good sources. The bad ones are added to `found`."""
        if self._history:
            arrivals.refuse_other_settings(self._config, self._history.version.manifest)
        catalog = Catalog(self._workspace.work / "catalog.json")
        bad = catalog.describe([source for source in sources if not formats.needs_ingest(source)])[1]
        if self._live:
            catalog.save(prune=False)
        sources = self._without(sources, bad, found)
        if unsure := self.ledger.assign(sources):
            yield Stage(per_file.digest_jobs(unsure, self._sizing))
            self.ledger.reload()
            self.ledger.assign(sources)
        if others := [source for source in sources if formats.needs_ingest(source)]:
            folder = self._workspace.cache(packs.CONVERTED)
            if jobs := per_file.ingest_jobs(others, folder, self._sizing):
                yield Stage(jobs)
            self.converted = list(map(ingest.key_of, others))
            sources = self._without(sources, ingest.from_cache(others, folder, catalog, found.warnings), found)
        found.warnings += reader_warnings(sources)
        if self._live:
            catalog.save(prune=True)
        if self._published:
            earlier = State.load(self._workspace).files or files_of(self._published["config"])
            arrivals.refuse_shrinking(self._config, earlier, sources, found.bad, self._published)
        if self._live:
            self.ledger.save(sources)
        return arrivals.assign_generations(sources, self._history, self.ledger) if self._history else sources

    def _without(self, sources: list[Source], bad: list[Skipped], found: Discovery) -> list[Source]:
        found.bad += bad
        arrivals.refuse_bad(self._config, found.bad)
        lost = {(file.group, file.name) for file in bad}
        return [source for source in sources if source.identity not in lost]

    def layouts(self, filled: list[Source]) -> list[Layout]:
        """One for each generation, so that new categories or metadata never change an old shard."""
        layouts: list[Layout] = []
        seen: set[object] = set()
        for generation in range(filled[-1].generation + 1):
            own = (source for source in filled if source.generation == generation)
            looks = {
                (id(s.footer.schema), s.group, repr(s.footer.categories), *s.partitions, None in s.partitions.values())
                for s in own
            }
            upto = (source for source in filled if source.generation <= generation)
            layouts.append(layouts[-1] if looks <= seen else build_layout(self._config, list(upto)))
            seen |= looks
        return layouts

    def unchanged(self, sources: list[Source]) -> list[Source]:
        """Those of the sources that are published, with the content that they have now."""
        entries = {(e["group"], e["name"]): e for e in (self._published["sources"] if self._published else ())}
        return [
            s for s in sources if s.identity in entries and arrivals.is_unchanged(s, entries[s.identity], self.ledger)
        ]

    def types_among(self, sources: list[Source]) -> pa.Schema:
        """The types of the input columns if there were only these sources. Nothing where they would be refused."""
        copies = [copy.copy(source) for source in sources]
        texts = [source for source in copies if formats.needs_ingest(source)]
        ingest.from_cache(texts, self._workspace.cache(packs.CONVERTED), Catalog(), [])
        try:
            return build_layout(self._config, copies).inputs
        except InputError:
            return pa.schema([])

    def entry(self, source: Source) -> Json:
        """The source as the manifest lists it."""
        own_folders = source.partitions != hive_values(source.name)
        return self.ledger.entry(source) | ({"partitions": source.partitions} if own_folders else {})
