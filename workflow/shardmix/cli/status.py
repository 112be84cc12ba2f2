"""`shardmix status`: versions, the progress of a run, and files that wait."""

import contextlib
from collections.abc import Iterator

from shardmix import units
from shardmix.config import loading
from shardmix.errors import ShardmixError
from shardmix.model.state import State
from shardmix.model.versions import Json
from shardmix.run.session import progress
from shardmix.stages.catalog import digests
from shardmix.stages.catalog.discovery.discover import discover
from shardmix.stages.catalog.discovery.identity import known_files
from shardmix.stages.publish import cleanup
from shardmix.storage import locks
from shardmix.storage.workspace import Workspace


def _pending(workspace: Workspace, state: State) -> Json:
    """How the files that the last config matches now differ from the current version's."""
    pending: Json = {"new": [], "changed": [], "missing": [], "error": None}
    current = cleanup.latest(workspace)
    published = {(s["group"], s["name"]): s for s in current.manifest["sources"]} if current else {}
    if not state.config:
        return pending
    try:
        with contextlib.chdir(state.directory):
            found = discover(loading.validate(state.config), [], known_files(current.manifest if current else None))
    except (ShardmixError, OSError) as error:
        return pending | {"error": str(error)}
    same = {(entry["fingerprint"], entry["token"]) for entry in digests.remembered(workspace)}
    skipped = {(s["group"], s["name"]) for s in current.manifest["skipped"]} if current else set()
    for source in found.sources:
        if (entry := published.pop(source.identity, None)) is None:
            pending["new"] += [] if source.identity in skipped else [source.path]
        elif entry["fingerprint"] != source.fingerprint and (source.fingerprint, entry["token"]) not in same:
            pending["changed"].append(source.path)
    return pending | {"missing": [entry["path"] for entry in published.values()]}


def collect(workspace: Workspace) -> Json:
    state, run = State.load(workspace), locks.active_run(workspace)
    if run:
        steps = progress(workspace.runs / run["run"])
        run["progress"] = {rule: {"done": done, "total": total} for rule, (done, total) in steps.items()}
    listed = [
        {
            "id": version.path.name,
            "path": str(version.path),
            "created": version.manifest["created"],
            "pinned": cleanup.is_pinned(workspace, version.path.name),
            "shards": len(version.shards),
            "rows": sum(shard["rows"] for shard in version.shards),
            "bytes": sum(shard["bytes"] for shard in version.shards),
            "damaged": [s["path"] for s in version.shards if (workspace.corrupt / s["sha256"]).exists()],
        }
        for version in cleanup.published(workspace)
    ]
    status = {"current": workspace.current_version(), "versions": listed, "run": run}
    return status | {"pending": _pending(workspace, state), "waiting_rows": state.waiting}


def lines(status: Json) -> Iterator[str]:
    yield "Versions, the latest first:" if status["versions"] else "No version is published."
    for version in reversed(status["versions"]):
        marks = ["current"] * (version["id"] == status["current"]) + ["pinned"] * version["pinned"]
        marks += [f"{units.count(len(version['damaged']), 'shard')} damaged"] * bool(version["damaged"])
        counts = f"{units.count(version['rows'], 'row')} in {units.count(version['shards'], 'shard')}"
        cells = [version["id"], version["created"], f"{counts}, {units.size(version['bytes'])}", ", ".join(marks)]
        yield "  " + "  ".join(cells).rstrip()
    if run := status["run"]:
        steps = ", ".join(f"{rule} {step['done']:,} of {step['total']:,}" for rule, step in run["progress"].items())
        yield f"Running since {run['started']}, as process {run['pid']} on {run['host']}: {steps or 'planning'}"
    else:
        yield "No run is active."
    pending = status["pending"]
    for kind in ("new", "changed", "missing"):
        if pending[kind]:
            yield f"Pending: {units.count(len(pending[kind]), f'{kind} file')}, such as {pending[kind][0]}"
    if pending["error"]:
        yield f"Pending files are unknown: {pending['error']}"
    if status["waiting_rows"]:
        yield "Waiting rows: " + ", ".join(f"{group} {rows:,}" for group, rows in status["waiting_rows"].items())
