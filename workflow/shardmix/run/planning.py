"""The middle of a run: from sources with footers to the plan of all shards, by way of any scans that it needs."""

import os
from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import replace

from shardmix.errors import InputError
from shardmix.memory import allocator
from shardmix.model.jobs import Stage
from shardmix.model.layout import Layout
from shardmix.model.manifest import Manifest
from shardmix.model.sources import Source
from shardmix.model.state import State
from shardmix.run import appending, moves, precedence, publishing, remixing, stability
from shardmix.run.intake import Intake
from shardmix.run.planned_version import PlannedVersion
from shardmix.run.run import Run
from shardmix.stages.catalog.schema.warnings import schema_warnings
from shardmix.stages.scan.index import ScanIndex
from shardmix.stages.schedule import per_file
from shardmix.stages.schedule.dataset_plan import DatasetPlan, plan_dataset
from shardmix.stages.schedule.dedupe_jobs import scan_stages
from shardmix.stages.schedule.history import History
from shardmix.stages.schedule.measures import KnownAnswers
from shardmix.storage import locks


class Planning:
    def __init__(self, run: Run, intake: Intake) -> None:
        self._run, self._intake = run, intake
        self._answers = KnownAnswers(run.workspace.work / "measures.json")

    def plan(self, sources: list[Source]) -> Generator[Stage, None, DatasetPlan | None]:
        """Plan the shards of these sources. There is no plan where `update: append` cannot go on."""
        run = self._run
        filled = [source for source in sources if source.footer.rows]
        if not filled:
            after = " after the transform" if any(source.transformed for source in sources) else ""
            raise InputError(f"None of the sources has a row{after}.")
        allocator.trim()  # The caches' texts were parsed or written just now.
        layouts = self._intake.layouts(filled)
        run.warnings.extend(schema_warnings(filled, layouts[-1]))
        precedence.assign_arrivals(run.config, filled, run.previous_manifest)
        scans = ScanIndex.of(run.config, layouts[-1], filled, run.workspace)
        scans.refuse_unmatched_splits(filled)
        if run.previous_manifest:
            yield from self._check_stability(scans, filled, run.previous_manifest)
        if run.appending_to and run.remixes:
            history = run.appending_to
            history.damaged = history.shards.keys() - appending.intact(run.workspace, history, outdated=[])
            scans.published_weights = history.version.manifest.reweight
            layouts = appending.keep_derived_types(history, layouts, run.warnings)
            layouts = remixing.one_schema(layouts, history)
        elif run.appending_to:
            layouts = appending.keep_schema(run.appending_to, layouts, run.warnings)
            if reason := appending.reason_to_stop(run.appending_to, layouts, filled[-1]):
                run.warnings.append(reason)
                return None
        layouts = yield from self._scan(scans, layouts)
        if scans.dedupe:
            precedence.report(run, scans.dedupe, filled, self._intake.unchanged(filled))
        plan = plan_dataset(scans, layouts, sources, run.appending_to, self._answers)
        allocator.trim()  # Planning leaves many holes in the heap, which the large arrays of the jobs cannot use.
        if run.live:
            self._answers.save()
        if not run.config.has_total and any(group.max_epochs for group in run.config.groups.values()):
            run.warnings.append("max_epochs has no effect without total or total_rows, since no row is repeated.")
        return plan

    def _scan(self, scans: ScanIndex, layouts: list[Layout]) -> Generator[Stage, None, list[Layout]]:
        """Run the scans and checks that are not cached. Gives the layouts with the weights that they have led to."""
        sizing = self._run.sizing
        yield from scan_stages([scans], sizing)
        if jobs := [*per_file.overlap_jobs(scans, sizing), *per_file.key_jobs(scans, sizing)]:
            yield Stage(jobs)
        if self._run.config.resamples:
            scans.resample()
        elif self._run.config.upsamples:
            self._run.warnings.extend(scans.upsample().warnings)
        else:
            return [replace(layout, weights=scans.weights) for layout in layouts]
        yield from per_file.scan_stage([scans], sizing)  # Drawing rows by the histograms takes a second scan.
        return layouts

    def _check_stability(self, scans: ScanIndex, sources: list[Source], published: Manifest) -> Iterator[Stage]:
        """Refuse types under which published rows would be selected or split otherwise, and warn of other moves."""
        run = self._run
        if scans.columns and (unchanged := self._intake.unchanged(sources)):
            earlier = stability.recorded_types(published)
            if earlier is None and len(unchanged) < len(sources):
                earlier = self._intake.types_among(unchanged)
            if earlier and (before := stability.under_earlier_views(unchanged, earlier, published)):
                yield from stability.check_views(scans, before, earlier, run)
            elif earlier:
                yield from stability.check(scans, unchanged, earlier, run.workspace, run.sizing)
        run.warnings.extend(stability.check_key_type(scans, sources, published))
        run.warnings.extend(moves.warnings(run.config, sources, published))

    def replan_for_append(self, planned: PlannedVersion, history: History) -> Generator[Stage, None, PlannedVersion]:
        """The plan to publish, once it is known which published shards are outdated, and whether new files wait."""
        run, plan = self._run, planned.plan
        if not run.remixes and (outdated := (yield from self._find_outdated(plan, history))):
            history.outdated |= outdated
            plan = plan_dataset(plan.scans, plan.layouts, plan.sources, history, self._answers)
            planned = PlannedVersion(run, plan)
            self.record_in_state(planned)
        newest = plan.sources[-1].generation
        if newest == len(history.generations) and all(section.generation < newest for section in plan.sections):
            usable = "that the weights can use " if run.config.weighted else ""
            run.notes.append(f"The new rows {usable}are too few for another shard, and wait for more.")
            if without_new := (yield from self.plan([each for each in plan.sources if each.generation < newest])):
                planned = PlannedVersion(run, without_new)
        self.report(planned.plan)
        return planned

    def report(self, plan: DatasetPlan) -> None:
        """Say what the plan does to published generations, other than to keep them."""
        run = self._run
        run.warnings.extend(appending.outdated_warning(plan))
        if run.appending_to and run.remixes:
            remixing.report(run, run.appending_to, plan, self._intake.unchanged(plan.sources))

    def _find_outdated(self, plan: DatasetPlan, history: History) -> Generator[Stage, None, set[str]]:
        """Make the published shards whose keys have changed once more. Gives the paths of those that differ."""
        run = self._run
        if not (doubtful := appending.doubtful(history, plan)):
            return set()
        missing = {index for index in doubtful if not publishing.is_stored(run, plan.keys[index])}
        jobs = publishing.mix_jobs(run, plan, missing)
        publishing.check_space(run, jobs)
        yield from (stage for stage in (Stage([*jobs.mix, *jobs.deal]), Stage(jobs.gather)) if stage.jobs)
        remade = {plan.keys[index]: shard for index, shard in doubtful.items()}
        return set(appending.find_outdated(run.workspace, remade)) if run.live else set()

    def record_in_state(self, planned: PlannedVersion) -> None:
        """Note what the plan needs, so that `gc` spares it, and what `status` shows."""
        run, plan, scans = self._run, planned.plan, planned.plan.scans
        if not run.live:
            return
        cached = {unit.key for unit in (*scans.units, *scans.measured)} | {shared.key for shared in scans.shared}
        cached |= {per_file.keys_checked(scans), *self._intake.converted}
        cached |= scans.dedupe.keys if scans.dedupe else set()
        cached |= {*planned.tallies.keys, *planned.exports.keys}
        waiting: Counter[str] = Counter()
        for split in plan.splits.values():
            waiting.update(split.waiting)
        with locks.exclusive(run.workspace, run.id):
            state = State.load(run.workspace)
            state.keys = plan.keys + sorted(cached - {""})
            state.config, state.directory, state.scratch = run.config.as_json(), os.getcwd(), str(run.workspace.scratch)
            state.waiting = dict(+waiting) if run.config.grows else {}
            state.save(run.workspace)
