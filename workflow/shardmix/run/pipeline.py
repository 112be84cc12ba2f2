"""The stages of a run, in order. Between them the head plans, and reads nothing but footers and receipts."""

import os
import shutil
from collections.abc import Generator, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import IO

from shardmix import disk, versions
from shardmix.config.model import Config
from shardmix.config.shaping import shaping, without_paths
from shardmix.errors import InputError
from shardmix.model import Source
from shardmix.publish import locks, tidy
from shardmix.publish.state import State
from shardmix.run import arrivals, slurm, summary
from shardmix.run.intake import Intake
from shardmix.scan.survey import Survey
from shardmix.schedule import documents, per_file
from shardmix.schedule.batches import Batches
from shardmix.schedule.blueprint import Blueprint
from shardmix.schedule.costs import refuse_without_space
from shardmix.schedule.origins import origins
from shardmix.schedule.site import Site, Sizing
from shardmix.sources.discover import Found, discover
from shardmix.sources.patterns import expand
from shardmix.specs import Draft, Job, Stage
from shardmix.workspace import Workspace


def workspace_of(config: Config) -> Workspace:
    scratch = config.execution.scratch
    return Workspace(Path(expand(config.output)), Path(expand(scratch)) if scratch else None)


class Pipeline:
    """With `plan_only` it stops at the plan. Nothing is written unless `begin` was called."""

    def __init__(self, config: Config, site: Site, plan_only: bool = False) -> None:
        self.config, self.plan_only = config, plan_only
        self.workspace = workspace_of(config)
        self.sizing = Sizing.of(config.execution, site)
        self.notes: list[str] = []
        self.batches: Batches | None = None
        self.found: Found = discover(
            config, [str(path) for path in (self.workspace.output, self.workspace.scratch_root) if path]
        )
        self._lock: IO[str] | None = None
        self._published = False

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
        previous = versions.current(self.workspace)
        published = previous.manifest if previous else None
        ready, young = arrivals.settled(self.config, self.found.sources)
        if reason := arrivals.reason_to_wait(self.config, ready, young, published["sources"] if published else []):
            self.notes.append(reason)
            return
        if young:
            self.notes.append(f"{len(young):,} file(s) are younger than settle, and wait for the next run.")
        self._intake = Intake(self.config, self.workspace, self.sizing, published, live=bool(self._lock))
        sources = yield from self._intake.sources(ready, self.found)
        plan = yield from self._plan(sources)
        if self.plan_only:
            self.batches = self._batches(plan, set(range(len(plan.keys))), {})
            return
        recipe = self._recipe(plan)
        state = self._remember(plan)
        if published and self.config.update == "append" and self._only_waiting(plan, published):
            self.notes.append("The new rows are too few for another shard, and wait for more.")
            plan = yield from self._plan([source for source in sources if source.generation < sources[-1].generation])
            recipe = self._recipe(plan)
        damaged = {mark.name for mark in self.workspace.corrupt.glob("*")}
        unchanged = previous and (state.version, state.recipe) == (previous.path.name, recipe)
        if previous and unchanged and previous.is_whole() and not damaged & {s["sha256"] for s in previous.shards}:
            self._tidy()
            return
        yield Stage(self._final_jobs(plan, recipe, damaged), last=True)
        self._published = True

    def _plan(self, sources: list[Source]) -> Generator[Stage, None, Blueprint]:
        filled = [source for source in sources if source.footer.rows]
        if not filled:
            raise InputError("None of the sources has a row.")
        layouts = self._intake.layouts(filled)
        survey = Survey(self.config, layouts[-1], filled, self.workspace)
        if units := survey.missing():
            yield Stage(per_file.scan_jobs(survey, units, self.sizing))
            survey.missing()
        if jobs := per_file.key_jobs(survey, self.sizing):
            yield Stage(jobs)
        if self.config.resamples:
            survey.resample()
            if units := survey.missing():
                yield Stage(per_file.scan_jobs(survey, units, self.sizing))
                survey.missing()
        elif survey.weights:
            layouts = [replace(layout, weights=survey.weights) for layout in layouts]
        return Blueprint(survey, layouts, sources)

    @staticmethod
    def _only_waiting(plan: Blueprint, published: versions.Json) -> bool:
        newest = max(source["generation"] for source in published["sources"])
        return plan.sources[-1].generation > newest and all(placed.generation <= newest for placed in plan.placed)

    def _recipe(self, plan: Blueprint) -> str:
        sources = [(source.identity, source.token, source.generation) for source in plan.sources]
        return disk.digest(plan.keys, sources, [(s.group, s.name) for s in self.found.bad], shaping(self.config))

    def _remember(self, plan: Blueprint) -> State:
        state, survey = State.load(self.workspace), plan.survey
        scans = {unit.key for unit in (*survey.units, *survey.measured)} | {
            per_file.keys_checked(survey),
            *self._intake.converted,
        }
        state.keys = plan.keys + sorted(scans - {""})
        state.config, state.directory, state.scratch = self.config.as_json(), os.getcwd(), str(self.workspace.scratch)
        waiting = {group: sum(left[group] for left in plan.left.values()) for group in self.config.groups}
        state.waiting = {group: rows for group, rows in waiting.items() if rows and self.config.update == "append"}
        if self._lock:
            with locks.exclusive(self.workspace):
                state.save(self.workspace)
        return state

    def _tidy(self) -> None:
        if self._lock:
            with locks.exclusive(self.workspace):
                tidy.old_versions(self.workspace, self.config.keep_versions, removed := tidy.Removed())
                if removed.versions or (self.workspace.scratch / "piles").exists():
                    tidy.work_files(self.workspace, removed)

    def _is_stored(self, key: str, damaged: set[str]) -> bool:
        receipt = disk.read_json(self.workspace.receipt(key))
        if (
            receipt
            and receipt["sha256"] not in damaged
            and versions.has_size(self.workspace.shard(key), receipt["bytes"])
        ):
            return True
        if self._lock:
            self.workspace.receipt(key).unlink(missing_ok=True)
        return False

    def _batches(self, plan: Blueprint, missing: set[int], unhashed: dict[tuple[str, str], Source]) -> Batches:
        return Batches(plan, self.sizing, missing, unhashed, self.workspace.scratch / "piles")

    def _final_jobs(self, plan: Blueprint, recipe: str, damaged: set[str]) -> list[Job]:
        missing = {index for index, key in enumerate(plan.keys) if not self._is_stored(key, damaged)}
        unhashed = {
            source.identity: source
            for source in plan.sources
            if not (source.remote or self._intake.ledger.checksum(source))
        }
        batches = self.batches = self._batches(plan, missing, unhashed)
        output = batches.costs.disk[list(missing)].sum()
        refuse_without_space({self.workspace.output: output, self.workspace.scratch: batches.scratch})
        manifest = documents.manifest_draft(plan) | {
            "sources": [self._intake.ledger.entry(source) for source in plan.sources],
            "skipped": [asdict(skipped) for skipped in self.found.bad],
            "warnings": self.found.warnings,
        }
        draft = Draft(manifest, documents.plan_json(plan), recipe, origins(plan), without_paths(shaping(self.config)))
        publish = Job("publish", draft, 0, self.sizing.limit)
        return [*batches.mix, *batches.deal, *batches.gather, *batches.digests(), publish]

    def conclusion(self, seconds: float) -> list[str]:
        """What to tell the user after the last stage."""
        if self.plan_only:
            return self.notes
        written = len(self.batches.missing) if self.batches and self._published else None
        return self.notes + summary.lines(
            versions.current(self.workspace), written, seconds, State.load(self.workspace)
        )
