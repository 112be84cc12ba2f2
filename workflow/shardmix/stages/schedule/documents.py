"""The plan as JSON: `plan.json`, and all of the manifest that is known before the shards are."""

from collections.abc import Iterator

import numpy as np

from shardmix.columns import types
from shardmix.model.versions import FORMAT_VERSION, Json
from shardmix.plan import entities, streams
from shardmix.stages.scan import reweight
from shardmix.stages.schedule import history
from shardmix.stages.schedule.dataset_plan import DatasetPlan, PlannedSection
from shardmix.stages.schedule.mix_jobs import MixJobs


def _iterations(plan: DatasetPlan, placed: PlannedSection) -> Iterator[Json]:
    section = placed.section
    names = [(stream.group, stream.name) for stream in section.streams]
    exact = not section.laps and not section.request.entities
    for shard in range(section.shards):
        bounds = section.cuts[:, shard : shard + 2].tolist()
        parts = [
            {"group": group, "stream": name, "start": start, "stop": stop}
            for (group, name), (start, stop) in zip(names, bounds, strict=True)
            if start < stop
        ]
        iteration: Json = {"split": placed.split, "generation": placed.generation, "parts": parts}
        if exact and streams.are_ranges(takes := section.pieces_of(shard)).all():
            spans = ((plan.spans[span], low, high) for span, low, high in takes[["span", "start", "stop"]].tolist())
            iteration["ranges"] = [
                {"group": s.source.group, "path": s.source.path, "start": s.start + low, "stop": s.start + high}
                for s, low, high in spans
            ]
        yield iteration


def _closed_shards(plan: DatasetPlan, split: str) -> list[Json]:
    """The manifest's entries for the published shards that are no longer planned."""
    closed = plan.splits[split].closed
    return plan.history.shards_of(split)[: closed.shards] if closed and plan.history else []


def plan_json(plan: DatasetPlan) -> Json:
    iterations: list[Json] = []
    for name, split in plan.splits.items():
        for shard in _closed_shards(plan, name):
            assert plan.history
            unknown = {"split": name, "generation": shard["generation"], "parts": []}
            iterations.append(plan.history.iterations.get(shard["path"], unknown))
        iterations += [iteration for placed in split.placed for iteration in _iterations(plan, placed)]
    return {"format_version": FORMAT_VERSION, "iterations": iterations}


def batches_json(batches: MixJobs) -> list[Json]:
    plan = batches.plan
    listed = (shard["path"] for split in splits_json(plan).values() for shard in split["shards"])
    numbers = {path: number for number, path in enumerate(listed)}
    return [
        {"iterations": [numbers[plan.paths[s.index]] for s in job.work.shards], "bytes": job.cost, "rule": job.rule}
        for job in batches.mix + batches.gather
    ]


def splits_json(plan: DatasetPlan) -> Json:
    return {name: _split_json(plan, name) for name in plan.splits}


def _split_json(plan: DatasetPlan, name: str) -> Json:
    split = plan.splits[name]
    shards = [dict(shard) for shard in _closed_shards(plan, name)] + [
        {"path": path, "rows": sum(groups.values()), "groups": groups, "generation": placed.generation, "key": key}
        for placed in split.placed
        for path, groups, key in zip(placed.paths, placed.shard_groups, placed.keys, strict=True)
    ]
    outdated = set(plan.outdated)
    for shard in shards:
        if plan.history and shard["path"] in outdated:
            shard.update(key=plan.history.shards[shard["path"]]["key"], outdated=True)
    groups = {}
    for group, unused in split.unused.items():
        rows, supply = sum(shard["groups"][group] for shard in shards), split.supply[group]
        groups[group] = {"available": supply, "rows": rows, "repeats": rows + unused - supply, "unused": unused}
    total = sum(shard["rows"] for shard in shards)
    described = {"rows": total, "shuffle": split.request.shuffle, "groups": groups, "shards": shards}
    if split.request.entities and split.placed:
        sizes = np.concatenate([np.diff(entities.boundaries(stream)) for stream in split.placed[-1].section.streams])
        # The size of the entity that a row is in, on average.
        described["entity_rows"] = round(float(sizes @ sizes / sizes.sum()), 2)
    return described


def manifest_draft(plan: DatasetPlan) -> Json:
    scans = plan.scans
    draft = {
        "format_version": FORMAT_VERSION,
        "config": plan.config.as_json(),
        "schema": types.describe(plan.layout.output),
        "cut_flow": scans.flow(plan.sources),
        "splits": splits_json(plan),
        **history.as_json(plan.generations, plan.closed),
    }
    if scans.weights:
        draft["reweight"] = reweight.describe(plan.config, scans.weights, scans.cells(0), scans.cells())
    return draft
