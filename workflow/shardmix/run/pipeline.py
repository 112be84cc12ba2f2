"""The stages of a run, in order. Between them the head plans, and reads nothing but footers and receipts."""

import os
import shutil
from collections.abc import Generator, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import IO

from shardmix.config.model import Config
from shardmix.config.shaping import shaping, without_paths
from shardmix.errors import InputError
from shardmix.model import versions
from shardmix.model.jobs import Job, PublishWork, Stage
from shardmix.model.sources import Source
from shardmix.model.state import State
from shardmix.run import appending, arrivals, slurm, stability, summary
from shardmix.run.intake import Intake
from shardmix.stages.catalog.discovery import identity
from shardmix.stages.catalog.discovery.discover import Discovery, discover
from shardmix.stages.catalog.discovery.patterns import expand
from shardmix.stages.catalog.schema.unify import schema_warnings
from shardmix.stages.publish import cleanup, store
from shardmix.stages.scan.index import ScanIndex
from shardmix.stages.schedule import documents, per_file
from shardmix.stages.schedule.costs import refuse_without_space
from shardmix.stages.schedule.dataset_plan import DatasetPlan
from shardmix.stages.schedule.history import History
from shardmix.stages.schedule.mix_jobs import MixJobs
from shardmix.stages.schedule.site import JobSizing, Site
from shardmix.stages.schedule.source_map import origins
from shardmix.storage import disk, locks
from shardmix.storage.workspace import Workspace


def workspace_of(config: Config) -> Workspace:
    scratch = config.execution.scratch
    return Workspace(Path(expand(config.output)), Path(expand(scratch)) if scratch else None)


def _in_place(plan: DatasetPlan, version: versions.PublishedVersion) -> bool:
    """Whether the sources lie where the manifest says. If not, it is written again, so that later runs know them."""
    return [source.path for source in plan.sources] == [entry["path"] for entry in version.manifest["sources"]]


class Pipeline:
    """With `plan_only` it stops at the plan. Nothing is written unless `begin` was called."""

    def __init__(self, config: Config, site: Site, plan_only: bool = False) -> None:
        self.config, self.plan_only = config, plan_only
        self.workspace = workspace_of(config)
        self.sizing = JobSizing.of(config.execution, site)
        self.notes: list[str] = []
        self.batches: MixJobs | None = None
        self._previous = cleanup.latest(self.workspace)
        self.found = self._discover()
        self._lock: IO[str] | None = None
        self._history: History | None = None
        self._written: int | None = None  # the shards that this run has made, or None if it has published nothing

    def _discover(self) -> Discovery:
        written = [str(path) for path in (self.workspace.output, self.workspace.scratch_root) if path]
        return discover(self.config, written, identity.known_files(self._previous.manifest if self._previous else None))

    def begin(self, run: str) -> Path:
        """Take the lock, end what a dead run left behind, and give this run's folder."""
        workspace = self.workspace
        if workspace.current.exists() and not workspace.current.is_symlink():
            raise InputError(
                f"{workspace.current} is not a link that shardmix made. Move it away, or use another output."
            )
        try:
            workspace.store.mkdir(parents=True, exist_ok=True)
        except (PermissionError, FileExistsError, NotADirectoryError) as error:
            raise InputError(f"Cannot write to the output {workspace.output}: {error.strerror}.") from None
        self._lock = locks.acquire(workspace, run)
        if (
            latest := cleanup.latest(workspace)
        ) != self._previous:  # another run has published since the files were named
            self._previous = latest
            self.found = self._discover()
        with locks.exclusive(workspace):
            for folder in workspace.runs.glob("*"):
                self.notes += slurm.cancel_leftovers(folder)
                shutil.rmtree(folder, ignore_errors=True)  # its jobs see this, and stop
        for partial in [
            *workspace.store.glob(f".*{disk.PARTIAL}"),
            *workspace.scratch.glob(f"piles/*/.*{disk.PARTIAL}"),
        ]:
            partial.unlink(missing_ok=True)
        return workspace.runs / run

    def end(self) -> None:
        if self._lock:
            self._lock.close()

    def stages(self) -> Iterator[Stage]:
        previous = self._previous
        published = previous.manifest if previous else None
        ready, young = arrivals.settled(self.config, self.found.sources)
        if reason := arrivals.reason_to_wait(self.config, ready, young, published["sources"] if published else []):
            self.notes.append(reason)
            return
        if young:
            self.notes.append(f"{len(young):,} file(s) are younger than settle, and wait for the next run.")
        self._history = History(previous) if previous and self.config.update == "append" else None
        self._intake = Intake(self.config, self.workspace, self.sizing, published, self._history, bool(self._lock))
        sources = yield from self._intake.sources(ready, self.found)
        if (plan := (yield from self._plan(sources))) is None:
            return
        if self.plan_only:
            self.found.warnings += appending.outdated_warning(plan)
            self.batches = self._batches(plan, set(range(len(plan.keys))), {})
            return
        state = self._remember(plan)
        if self._history:
            plan = yield from self._continue(plan, self._history)
        recipe = self._recipe(plan)
        whole = previous is not None and self._is_current_and_whole(previous)
        if (
            previous
            and whole
            and (state.version, state.recipe) == (previous.path.name, recipe)
            and _in_place(plan, previous)
        ):
            self._tidy()
            return
        yield Stage(self._final_jobs(plan, recipe), last=True)
        if not (previous and whole and self.workspace.current_version() == previous.path.name):
            self._written = len(self.batches.missing) if self.batches else 0

    def _is_current_and_whole(self, version: versions.PublishedVersion) -> bool:
        damaged = {mark.name for mark in self.workspace.corrupt.glob("*")}
        current = self.workspace.current_version() == version.path.name
        return current and version.is_whole() and damaged.isdisjoint(shard["sha256"] for shard in version.shards)

    def _plan(self, sources: list[Source]) -> Generator[Stage, None, DatasetPlan | None]:
        """Scan what the plan needs, and make it. There is none where `update: append` cannot go on."""
        filled = [source for source in sources if source.footer.rows]
        if not filled:
            raise InputError("None of the sources has a row.")
        layouts = self._intake.layouts(filled)
        self.found.warnings += schema_warnings(filled, layouts[-1])
        scans = ScanIndex(self.config, layouts[-1], filled, self.workspace)
        yield from self._check_types(scans, filled)
        if self._history:
            layouts = appending.keep_schema(self._history, layouts, self.found.warnings)
            if reason := appending.reason_to_stop(self._history, layouts, filled[-1]):
                self.notes.append(reason)
                return None
        yield from self._scan(scans)
        if jobs := per_file.key_jobs(scans, self.sizing):
            yield Stage(jobs)
        if self.config.resamples:
            scans.resample()
            yield from self._scan(scans)
        elif scans.weights:
            layouts = [replace(layout, weights=scans.weights) for layout in layouts]
        return DatasetPlan(scans, layouts, sources, self._history)

    def _scan(self, scans: ScanIndex) -> Iterator[Stage]:
        if units := scans.missing():
            yield Stage(per_file.scan_jobs(scans, units, self.sizing))
            scans.missing()

    def _check_types(self, scans: ScanIndex, sources: list[Source]) -> Iterator[Stage]:
        """Refuse types under which published rows would be selected or split otherwise."""
        if self._previous and scans.columns and (unchanged := self._intake.unchanged(sources)):
            earlier = stability.recorded(self._previous.manifest)
            if earlier is None and len(unchanged) < len(sources):
                earlier = self._intake.types_among(unchanged)
            if earlier:
                yield from stability.check(scans, unchanged, earlier, self.workspace, self.sizing)
        if self._previous:
            self.found.warnings += stability.check_key_type(scans, sources, self._previous.manifest)
            self.found.warnings += stability.moved_files(self.config, sources, self._previous.manifest)

    def _continue(self, plan: DatasetPlan, history: History) -> Generator[Stage, None, DatasetPlan]:
        """The plan to publish under `update: append`, once it is known which published shards are outdated."""
        if doubtful := appending.doubtful(history, plan):
            batches = self._batches(plan, {index for index in doubtful if not self._is_stored(plan.keys[index])}, {})
            self._refuse_without_space(batches)
            yield from (Stage(jobs) for jobs in (batches.mix + batches.deal, batches.gather) if jobs)
            remade = {plan.keys[index]: shard for index, shard in doubtful.items()}
            if outdated := set(appending.find_outdated(self.workspace, remade) if self._lock else ()):
                history.outdated |= outdated
                plan = plan.again()
                self._remember(plan)
        newest = plan.sources[-1].generation
        if newest == len(history.generations) and all(placed.generation < newest for placed in plan.placed):
            self.notes.append("The new rows are too few for another shard, and wait for more.")
            plan = (yield from self._plan([source for source in plan.sources if source.generation < newest])) or plan
        self.found.warnings += appending.outdated_warning(plan)
        return plan

    def _recipe(self, plan: DatasetPlan) -> str:
        sources = [(source.identity, source.content_id, source.generation) for source in plan.sources]
        skipped = [(file.group, file.name) for file in self.found.bad]
        # A rebuild has the same keys as an append that keeps outdated shards, and must still replace those.
        return disk.digest(plan.keys, sources, skipped, shaping(self.config), *plan.outdated)

    def _remember(self, plan: DatasetPlan) -> State:
        state, scans = State.load(self.workspace), plan.scans
        cached = {unit.key for unit in (*scans.units, *scans.measured)} | {
            per_file.keys_checked(scans),
            *self._intake.converted,
        }
        state.keys = plan.keys + sorted(cached - {""})
        state.config, state.directory, state.scratch = self.config.as_json(), os.getcwd(), str(self.workspace.scratch)
        waiting = {group: sum(split.waiting[group] for split in plan.splits.values()) for group in self.config.groups}
        state.waiting = {group: rows for group, rows in waiting.items() if rows and self.config.update == "append"}
        if self._lock:
            with locks.exclusive(self.workspace):
                state.save(self.workspace)
        return state

    def _tidy(self) -> None:
        if self._lock:
            with locks.exclusive(self.workspace):
                cleanup.old_versions(self.workspace, self.config.keep_versions, removed := cleanup.Removed())
                if removed.versions or (self.workspace.scratch / "piles").exists():
                    cleanup.work_files(self.workspace, removed)

    def _is_stored(self, key: str) -> bool:
        receipt = store.receipt_of(self.workspace, key)
        if receipt and not store.is_damaged(self.workspace, receipt):
            return True
        if self._lock:
            self.workspace.receipt(key).unlink(missing_ok=True)
        return False

    def _batches(self, plan: DatasetPlan, missing: set[int], unhashed: dict[tuple[str, str], Source]) -> MixJobs:
        return MixJobs(plan, self.sizing, missing, unhashed, self.workspace.scratch / "piles")

    def _refuse_without_space(self, batches: MixJobs) -> None:
        output = batches.costs.disk[list(batches.missing)].sum()
        refuse_without_space({self.workspace.output: output, self.workspace.scratch: batches.scratch})

    def _final_jobs(self, plan: DatasetPlan, recipe: str) -> list[Job]:
        kept = appending.intact(self.workspace, self._history, plan.outdated) if self._history else set()
        missing = {i for i, key in enumerate(plan.keys) if plan.paths[i] not in kept and not self._is_stored(key)}
        unhashed = {
            source.identity: source
            for source in plan.sources
            if not (source.remote or self._intake.ledger.checksum(source))
        }
        batches = self.batches = self._batches(plan, missing, unhashed)
        self._refuse_without_space(batches)
        manifest = documents.manifest_draft(plan) | {
            "sources": [self._intake.entry(source) for source in plan.sources],
            "departed": identity.departed(self.found.reserved, plan.sources),
            "skipped": [asdict(skipped) for skipped in self.found.bad],
            "warnings": list(dict.fromkeys(self.found.warnings)),
            **stability.record(plan.scans),
        }
        settings = without_paths(shaping(self.config))
        draft = PublishWork(manifest, documents.plan_json(plan), recipe, origins(plan), settings, kept)
        publish = Job("publish", draft, 0, self.sizing.limit)
        return [*batches.mix, *batches.deal, *batches.gather, *batches.digests(), publish]

    def conclusion(self, seconds: float) -> list[str]:
        """What to tell the user after the last stage."""
        if self.plan_only:
            return self.notes
        version, state = cleanup.latest(self.workspace), State.load(self.workspace)
        return self.notes + summary.lines(version, self._written, seconds, state, self.found.warnings)
