"""One run of a config, from its files to a published version. Start here to follow a run.

This code runs in the head, the process of Snakemake itself. It reads footers and receipts, and leaves all rows to jobs.
Whenever it needs jobs it yields a `Stage`, and it is resumed once they are done. Steps that may need jobs are therefore
generators, which are called with `yield from`.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from shardmix import units
from shardmix.config.model import Config
from shardmix.model import versions
from shardmix.model.jobs import Stage
from shardmix.model.outcomes import Kind
from shardmix.model.rollbacks import Rollback
from shardmix.model.rule_order import RULES, Scope
from shardmix.model.sources import Source
from shardmix.model.state import State
from shardmix.run import arrivals, exporting, publishing, rolling_back, summary, takeover, uploading
from shardmix.run.intake import Intake
from shardmix.run.planned_version import PlannedVersion
from shardmix.run.planning import Planning
from shardmix.run.run import Run, workspace_of
from shardmix.stages.catalog.ledger import ContentLedger
from shardmix.stages.export import planning as export_planning
from shardmix.stages.schedule.mix_jobs import MixJobs
from shardmix.stages.schedule.site import JobSizing, Site


class Pipeline:
    """The task of `shardmix run` and, with `plan_only`, of `shardmix plan`. It writes only after `begin`."""

    def __init__(self, config: Config, site: Site, plan_only: bool = False) -> None:
        self.config, self.plan_only = config, plan_only
        self.workspace = workspace_of(config)
        self.sizing = JobSizing.of(config.execution, site)
        self.scope = Scope()
        self.rules = _rules_of(config)
        self.requires = config.requires or []
        self.mix_jobs: MixJobs | None = None  # set once the shards are planned
        self._run: Run | None = None
        self._lock: ExitStack | None = None
        self.written: int | None = None  # the shards that this run has made, or None if it has published nothing
        self.result: Kind = "postponed"  # It stays so unless the run has gone through all its stages.

    def discovered(self) -> Run:
        """What this run knows. The first call looks for the files, and refuses a pattern that matches none."""
        if self._run is None:
            export_planning.check_config(self.config)
            self._run = Run.discover(self.config, self.workspace, self.sizing)
        return self._run

    def begin(self, run_id: str) -> Path:
        """Take the output over, and give the folder for this run's jobs."""
        previous = self.discovered().previous  # This comes first, so that a refused config creates no output.
        stuck_after = self.config.execution.stuck_after
        self._lock = takeover.lock(self.workspace, run_id, stuck_after)
        if versions.latest(self.workspace) != previous:  # Another run has published since the files were named.
            self._run = None
        self.discovered().id = run_id
        self.discovered().notes += takeover.end_earlier_runs(self.workspace, run_id)
        return takeover.make_folder(self.workspace, run_id, stuck_after)

    def end(self) -> None:
        if self._lock:
            self._lock.close()

    def stages(self) -> Iterator[Stage]:
        if not self.plan_only:
            uploading.prepare(self.discovered(), self.scope)
        yield from self._up_to_publishing()
        if not self.plan_only:
            yield from uploading.stages(self.discovered(), self.scope)

    def _up_to_publishing(self) -> Iterator[Stage]:
        run = self.discovered()
        if (files := arrivals.ready_files(run)) is None:
            return
        run.apply(self.scope)
        ledger = ContentLedger(run.workspace, run.previous_manifest.sources if run.previous_manifest else [])
        intake = Intake(run, ledger)
        rollback = Rollback.in_force(run.workspace)
        stays = rollback and not self.plan_only and (yield from rolling_back.holds(run, rollback, intake, files))
        if not stays:
            yield from self._from_files(files, intake, ledger)
        if rollback and not Rollback.in_force(run.workspace):
            run.notes.append(f"This run has ended the rollback to {rollback.version}.")
        self.result = "unchanged" if self.written is None else "published"

    def _from_files(self, files: list[Source], intake: Intake, ledger: ContentLedger) -> Iterator[Stage]:
        run = self.discovered()
        sources = yield from intake.sources(files)
        if run.config.export and (filled := [source for source in sources if source.footer.rows]):
            layout = intake.layouts(filled)[-1]
            run.warnings.extend(export_planning.check_schema(run.config, layout, filled, run.sizing))
        planning = Planning(run, intake)
        if (plan := (yield from planning.plan(sources))) is None:
            return
        planned = PlannedVersion(run, plan)
        if self.plan_only:
            planning.report(plan)
            run.notes += exporting.outlook(planned.exports)
            self.mix_jobs = publishing.mix_jobs(run, plan, missing=set(range(len(plan.keys))))
            return
        planning.record_in_state(planned)
        if run.appending_to:
            planned = yield from planning.replan_for_append(planned, run.appending_to)
        yield from self._mix_and_publish(planned, ledger)
        rolling_back.remember_inputs(run, files)

    def _mix_and_publish(self, planned: PlannedVersion, ledger: ContentLedger) -> Iterator[Stage]:
        run = self.discovered()
        was_sound = publishing.is_current_and_whole(run)
        if was_sound and not self.scope.redoes("publish") and publishing.is_published(run, planned):
            publishing.clean_up(run)
            return
        self.mix_jobs, exports, jobs = publishing.last_stage(run, planned, ledger)
        yield Stage(jobs, last=not run.config.upload)
        run.notes += exports.notes()
        # The jobs may have made the very version that was there, and then there is no news.
        if not (was_sound and run.previous and self.workspace.current_version() == run.previous.path.name):
            self.written = len(self.mix_jobs.missing)
        elif self.mix_jobs.missing:
            run.notes.append(f"Made {units.count(len(self.mix_jobs.missing), 'shard')} again, with the same bytes.")

    def messages(self) -> tuple[list[str], list[str]]:
        """The run's notes and its warnings so far."""
        return ([*self._run.notes], list(dict.fromkeys(self._run.warnings))) if self._run else ([], [])

    def conclusion(self, seconds: float) -> list[str]:
        """What to tell the user after the last stage."""
        if self.plan_only:
            return self.discovered().notes
        version, state = versions.latest(self.workspace), State.load(self.workspace)
        return self.discovered().notes + summary.lines(
            version, self.written, seconds, state, self.discovered().warnings
        )


def _rules_of(config: Config) -> list[str]:
    """The rules that a run of this config may have jobs for."""
    shuffles = {config.shuffle_of(split) for split in config.all_splits.values()}
    unused = set() if config.split_key or config.keep_together else {"keys"}
    unused |= set() if any(map(config.transform_of, config.groups)) else {"transform"}
    unused |= set() if config.dedupe else {"dedupe"}
    unused |= set() if "global" in shuffles else {"deal", "gather"}
    unused |= set() if config.reweight or config.histograms else {"tally"}
    unused |= set() if config.export else {"export"}
    unused |= set() if config.upload else {"upload"}
    return [rule for rule in RULES if rule not in unused]
