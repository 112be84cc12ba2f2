"""The plan as JSON: `plan.json`, and all of the manifest that is known before the shards are."""

from collections.abc import Iterator

import numpy as np

from shardmix.arrow import types
from shardmix.plan import entities, streams
from shardmix.scan import reweight
from shardmix.schedule.batches import Batches
from shardmix.schedule.blueprint import Blueprint, Placed
from shardmix.versions import FORMAT_VERSION, Json


def _iterations(plan: Blueprint, placed: Placed) -> Iterator[Json]:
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
        if exact and streams.are_ranges(takes := section.takes_of(shard)).all():
            spans = ((plan.spans[span], low, high) for span, low, high in takes[["span", "lo", "hi"]].tolist())
            iteration["ranges"] = [
                {"group": s.source.group, "path": s.source.path, "start": s.start + low, "stop": s.start + high}
                for s, low, high in spans
            ]
        yield iteration


def plan_json(plan: Blueprint) -> Json:
    iterations = [iteration for placed in plan.placed for iteration in _iterations(plan, placed)]
    return {"format_version": FORMAT_VERSION, "iterations": iterations}


def batches_json(batches: Batches) -> list[Json]:
    jobs = batches.mix + batches.gather
    return [
        {"iterations": [shard.index for shard in job.work.shards], "bytes": job.cost, "rule": job.kind} for job in jobs
    ]


def splits_json(plan: Blueprint) -> Json:
    splits: Json = {}
    for placed in plan.placed:
        request = placed.section.request
        split = splits.setdefault(placed.split, {"rows": 0, "shuffle": request.shuffle, "groups": {}, "shards": []})
        if request.entities:
            sizes = np.concatenate([np.diff(entities.boundaries(stream)) for stream in placed.section.streams])
            # The size of the entity that a row is in, on average.
            split["entity_rows"] = round(float(sizes @ sizes / sizes.sum()), 2)
        for own, rows in enumerate(placed.section.rows.tolist()):
            split["rows"] += rows
            split["shards"].append(
                {
                    "path": f"{placed.split}/shard-{request.first_shard + own:06d}.parquet",
                    "rows": rows,
                    "groups": {group: counts[own] for group, counts in placed.group_rows.items()},
                    "generation": placed.generation,
                    "key": placed.keys[own],
                }
            )
    for name, split in splits.items():
        for group, supply in plan.supply[name].items():
            rows, unused = sum(shard["groups"][group] for shard in split["shards"]), plan.left[name][group]
            split["groups"][group] = {
                "available": supply,
                "rows": rows,
                "repeats": rows + unused - supply,
                "unused": unused,
            }
    return splits


def manifest_draft(plan: Blueprint) -> Json:
    survey = plan.survey
    draft = {
        "format_version": FORMAT_VERSION,
        "config": plan.config.as_json(),
        "schema": types.describe(plan.layout.output),
        "cut_flow": survey.flow(plan.sources),
        "splits": splits_json(plan),
    }
    if survey.weights:
        draft["reweight"] = reweight.describe(plan.config, survey.weights, survey.cells(0), survey.cells())
    return draft
