"""The stages of a deep check.

It hashes all rows of the sources and the shards, compares the two as multisets, and then checks the entities or the
strata.
"""

import contextlib
import shutil
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from shardmix import formats, units
from shardmix.config import loading
from shardmix.errors import ShardmixError, listing
from shardmix.model.jobs import Job, Stage, Work
from shardmix.model.manifest import SkippedFile
from shardmix.model.plan_file import PLAN_FILE, PlanFile
from shardmix.model.sources import Source
from shardmix.model.state import State
from shardmix.model.versions import Json, PublishedVersion
from shardmix.stages.catalog import ingest, ledger
from shardmix.stages.catalog.discovery import discover
from shardmix.stages.catalog.footers import Catalog
from shardmix.stages.catalog.schema.layout import build_layout
from shardmix.stages.catalog.schema.published_schema import with_published_types
from shardmix.stages.scan import reweight
from shardmix.stages.scan.index import ScanIndex
from shardmix.stages.schedule import per_file
from shardmix.stages.schedule.refusals import refuse_without_space
from shardmix.stages.schedule.site import JobSizing, Site
from shardmix.stages.verify import checksums, findings
from shardmix.stages.verify.share_jobs import ShareJobs, labelled_shards, labels_of
from shardmix.stages.verify.work import Allowance, HashWork, ShardRows, SourceRows
from shardmix.storage import files
from shardmix.storage.workspace import Workspace

Ranges = dict[tuple[str, str], list[tuple[int, int, int]]]  # by split and source path


def _need_sources(problems: list[str]) -> None:
    if problems:
        raise ShardmixError(f"--deep needs the sources as they were:{listing(problems)}\nRestore them, or omit --deep.")


class DeepCheck:
    def __init__(self, version: PublishedVersion, execution: Json, site: Site) -> None:
        """`execution` overrides that of the run."""
        self._version, manifest = version, version.manifest
        self.workspace = version.workspace or Workspace(version.path)
        latest = State.load(self.workspace).config or manifest.config
        self._config = loading.validate(
            manifest.config | {"execution": loading.merge([latest["execution"], execution])}
        )
        self.sizing = JobSizing.of(self._config.execution, site)
        self._folder = self._run = Path()
        self._problems = checksums.strays(version)

    def begin(self, run_id: str) -> Path:
        """Work on the output's scratch where that can be written, and else below the working directory."""
        state = State.load(self.workspace)
        self._run = Path(".snakemake").absolute() / f"verify-{run_id}"
        if self._version.workspace and state.scratch:
            with contextlib.suppress(OSError):
                folder = state.scratch_of(self.workspace) / self._run.name
                folder.mkdir(parents=True)
                self._run = folder
        self._folder = self._run / "hashes"
        self._folder.mkdir(parents=True)
        return self._run / run_id

    def end(self) -> None:
        if self._run.name:
            shutil.rmtree(self._run, ignore_errors=True)

    def stages(self) -> Iterator[Stage]:
        self._sources = self._find_sources()
        # Text is converted afresh, so that nothing rests on the run's cache.
        others, converted = (
            [source for source in self._sources if formats.needs_ingest(source)],
            self._run / "converted",
        )
        if others:
            yield Stage(per_file.ingest_jobs(others, converted, self.sizing))
        self._describe(ingest.from_cache(others, converted, Catalog(), []))
        self._allowances = list(self._allow())
        share_jobs = ShareJobs(self._config, self._version, self._folder, self.sizing)
        refuse_without_space({self._folder: share_jobs.scratch_bytes()})
        yield Stage(self._hash_jobs())
        if any(found["problems"] for found in findings.of("hash", self._folder)):
            return
        labels = labels_of(self._config)
        yield Stage(share_jobs.for_rows(self._allowances, self._sources), last=labels is None)
        if labels and not self._differences():
            yield Stage(share_jobs.for_labels(), last=True)

    def _differences(self) -> list[str]:
        return list(findings.differences(findings.of("compare", self._folder), self._sources, self._version.shards))

    def _find_sources(self) -> list[Source]:
        """Where the last run found a source with the same content, it may have moved there."""
        moved = {(entry.identity, entry.content_id): entry.path for entry in ledger.remembered(self.workspace)}
        sources, problems = [], []
        self._planned_paths = {}
        for entry in (entry for entry in self._version.manifest.sources if entry.rows):
            path = moved.get((entry.identity, entry.content_id), entry.path)
            try:
                source = discover.source(self._config, entry.group, entry.name, path, files.status(path))
            except OSError as error:
                problems.append(f"{path}: {error.strerror}")
                continue
            if entry.partitions is not None:
                source.partitions = entry.partitions
            source.generation, source.content_id = entry.generation, source.fingerprint
            self._planned_paths[source.identity] = entry.path, entry.rows
            sources.append(source)
        _need_sources(problems)
        return sources

    def _describe(self, bad: list[SkippedFile]) -> None:
        bad += Catalog().describe([source for source in self._sources if not formats.needs_ingest(source)])[1]
        _need_sources([f"{file.path} {file.reason}" for file in bad])
        _need_sources(
            [f"{s.path} has changed" for s in self._sources if s.footer.rows != self._planned_paths[s.identity][1]]
        )

    def _allow(self) -> Iterator[Allowance]:
        config = self._config
        for name, split in self._version.manifest.splits.items():
            chosen = (config.weighted or config.total_rows != "auto") and not config.all_splits[name].natural
            for group, counts in split.groups.items():
                rows, available = counts.rows, max(1, counts.available)
                if chosen or config.update == "append":
                    yield Allowance(name, group, rows // available, -(-rows // available))
                else:
                    yield Allowance(name, group, 1, 1)

    def _ranges(self) -> tuple[set[str], Ranges]:
        """The splits in which every iteration has ranges, and those ranges."""
        plan = PlanFile.of_version(self._version.path)
        if plan is None or len(plan.iterations) != len(self._version.shards):
            raise ShardmixError(f"{self._version.path / PLAN_FILE} is missing or damaged. Run again to restore it.")
        splits = set(self._version.manifest.splits) - {each.split for each in plan.iterations if each.ranges is None}
        ranges: Ranges = defaultdict(list)
        for shard, iteration in enumerate(plan.iterations):
            for part in iteration.ranges or ():
                ranges[iteration.split, part.path].append((shard, part.start, part.stop))
        return splits, ranges

    def _hash_jobs(self) -> list[Job[Work]]:
        config, manifest = self._config, self._version.manifest
        layout = with_published_types(build_layout(config, self._sources), self._version)
        scans = ScanIndex.of(config, layout, self._sources, self.workspace)
        if (weights := reweight.outline(config)) and manifest.reweight:
            scans.weights = replace(weights, table=[own.weights for own in manifest.reweight.classes.values()])
            if config.resamples:
                scans.resample()
            else:
                layout = replace(layout, weights=scans.weights)
        ranged, ranges = self._ranges()
        units_of = {unit.source.identity: unit for unit in scans.units}
        items: list[SourceRows | ShardRows] = []
        costs: list[float] = []
        most = sum(source.size for source in self._sources) / self.sizing.job_count(float("1e18"), 10**6) / 10
        for number, source in enumerate(self._sources):
            if (unit := units_of.get(source.identity)) is None:
                continue
            own = {split: ranges[split, self._planned_paths[source.identity][0]] for split in ranged}
            edges = source.footer.edges
            step = max(1, int(len(edges) * most / source.size))
            for start, stop in pairwise([*edges[:-1:step], edges[-1]]):
                items.append(SourceRows(number, source, start, stop, unit.rules, unit.columns, own))
                costs.append(4 * source.size * (stop - start) / edges[-1])
        names = [name for name, split in manifest.splits.items() for _ in split.shards]
        for number, (name, entry) in enumerate(zip(names, self._version.shards, strict=True)):
            items.append(ShardRows(number, entry, list(config.all_splits).index(name), name in ranged))
            costs.append(4 * entry.bytes)

        def work(some: list[SourceRows | ShardRows]) -> HashWork:
            return HashWork(self._version.path, layout, self._allowances, some, self._folder, labels_of(config))

        return per_file.pack(items, costs, work, 400 * units.MB, self.sizing)

    def conclusion(self, seconds: float) -> list[str]:
        shards, hashed = self._version.shards, findings.of("hash", self._folder)
        compared = findings.of("compare", self._folder)
        problems = self._problems + [problem for found in hashed for problem in found["problems"]]
        problems = problems or self._differences()
        problems = problems or [
            *findings.wrong_supplies(hashed, self._allowances, self._version.manifest),
            *findings.wrong_shares(compared, list(self._config.groups), shards),
            *findings.broken_entities(self._folder, self._sources, shards),
            *findings.missed_strata(self._folder, self._sources, shards),
            *findings.leaked_keys(self._folder, self._sources, list(self._config.all_splits)),
        ]
        checksums.conclude(self._version, [shards[n] for found in hashed for n in found["damaged"]], problems)
        rows = units.count(sum(shard.rows for shard in shards), "row")
        lines = [
            f"OK: all {rows} of {units.count(len(shards), 'shard')} match the sources ({units.duration(seconds)})."
        ]
        if labels := labels_of(self._config):
            lines += findings.unchecked(self._folder, labels, labelled_shards(self._config, self._version))
        return lines
