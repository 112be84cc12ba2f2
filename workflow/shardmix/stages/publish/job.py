"""The last job of a run: it checks the stored shards against the plan and switches `current` to them."""

import json
import platform
from pathlib import Path

from shardmix import __version__
from shardmix.columns.statistics import Moments
from shardmix.columns.summary import ColumnSummary
from shardmix.config.shaping import files_of
from shardmix.errors import ShardmixError
from shardmix.model import versions
from shardmix.model.jobs import JobContext, PublishWork
from shardmix.model.state import State
from shardmix.model.versions import MANIFEST, Json, PublishedVersion
from shardmix.report import card, findings, page
from shardmix.stages.catalog import digests
from shardmix.stages.publish import cleanup, kept, store
from shardmix.storage import disk, fingerprints, locks
from shardmix.storage.workspace import Workspace

_FILES = [MANIFEST, "plan.json", "stats.json", "README.md", "report.html"]


def publish(draft: PublishWork, context: JobContext) -> None:
    workspace, manifest = context.workspace, draft.manifest
    previous = cleanup.latest(workspace)
    if previous:
        _reuse(previous, draft, workspace)
    statistics = _verify(manifest, workspace, previous)
    checksums = digests.taken_checksums(workspace)
    for source in manifest["sources"]:
        fingerprints.check_unchanged(source["path"], source["fingerprint"])
        source["xxh128"] = source["xxh128"] or checksums.get(source["fingerprint"])
    measured = findings.drifts(manifest, statistics)
    manifest["warnings"] += findings.warnings(manifest, measured)
    name = _version_id(manifest, draft.settings)
    manifest = {"version": name, "created": locks.now(), **manifest, "files": _FILES}
    receipts = sorted(context.run.glob("*/*.json"), key=lambda path: (path.parent.name, int(path.stem)))
    texts = {
        "plan.json": json.dumps(draft.plan) + "\n",
        "stats.json": json.dumps(card.stats(statistics), indent=1, allow_nan=False) + "\n",
        "README.md": card.card(manifest, workspace.versions / name),
        "report.html": page.render(manifest, draft.origins, measured, list(map(disk.read_json, receipts))),
        MANIFEST: json.dumps(manifest, indent=1, allow_nan=False) + "\n",
    }
    with locks.exclusive(workspace):
        if not context.run.exists():
            raise ShardmixError("A newer run has taken over this output.")
        digests.remember(workspace, manifest["sources"])
        disk.write_checked(workspace.work / MANIFEST, manifest)
        _assemble(workspace, manifest, texts)
        _repair_others(workspace, manifest)
        _switch(workspace, name)
        state = State.load(workspace)
        state.version, state.recipe = name, draft.recipe
        state.files = files_of(manifest["config"])
        state.history = [old for old in state.history if old != name and (workspace.versions / old).exists()] + [name]
        state.save(workspace)
        removed = cleanup.Removed()
        cleanup.old_versions(workspace, manifest["config"]["keep_versions"], removed)
        cleanup.work_files(workspace, removed)
    context.advance()


def _reuse(previous: PublishedVersion, draft: PublishWork, workspace: Workspace) -> None:
    """Have the store share the files of the previous version, for the shards that are kept or came out the same."""
    published = {shard["path"]: shard for shard in previous.shards}
    for shard in versions.shards_of(draft.manifest):
        earlier = published.get(shard["path"])
        if earlier and shard["path"] in draft.kept:
            kept.restore(workspace, previous, earlier, shard["key"])
        if earlier and earlier["key"] != shard["key"]:
            receipt = store.receipt_of(workspace, shard["key"])
            if receipt and receipt["sha256"] == earlier["sha256"]:
                store.share(workspace, previous, earlier, shard["key"])


def _verify(manifest: Json, workspace: Workspace, previous: PublishedVersion | None) -> findings.Statistics:
    """Complete the manifest from the shards' receipts, and check the footers of new shards."""
    import pyarrow.parquet as pq

    checked = {shard["sha256"] for shard in previous.shards} if previous else set()
    columns = [column["name"] for column in manifest["schema"]]
    libraries = manifest["libraries"] = {"shardmix": __version__, "python": platform.python_version()}
    statistics: findings.Statistics = {}
    for name, split in manifest["splits"].items():
        own = statistics[name] = {}
        for shard in split["shards"]:
            receipt = store.receipt_of(workspace, shard["key"])
            if receipt and receipt["sha256"] not in checked:
                with pq.ParquetFile(workspace.shard(shard["key"])) as file:
                    if file.metadata.num_rows != shard["rows"] or file.schema_arrow.names != columns:
                        receipt = None
            if not receipt:
                workspace.receipt(shard["key"]).unlink(missing_ok=True)
                raise ShardmixError(f"{shard['path']} is missing or does not match the plan. Run again to rebuild it.")
            shard.update(bytes=receipt["bytes"], sha256=receipt["sha256"])
            libraries.update(receipt["libraries"])
            for column, values in receipt["statistics"].items():
                own.setdefault(column, []).append(Moments.of(ColumnSummary(*values)))
    return statistics


def _version_id(manifest: Json, settings: Json) -> str:
    """A hash of the shards and of what made them, but of no path, time or `execution` setting."""
    return disk.digest(
        [(shard["path"], shard["sha256"]) for shard in versions.shards_of(manifest)],
        [(source["group"], source["name"], source["rows"], source["generation"]) for source in manifest["sources"]],
        [(skipped["group"], skipped["name"]) for skipped in manifest["skipped"]],
        settings,
    )[:12]


def _needs_link(workspace: Workspace, folder: Path, shard: Json) -> bool:
    return store.is_damaged(workspace, shard) or not versions.has_size(folder / shard["path"], shard["bytes"])


def _assemble(workspace: Workspace, manifest: Json, texts: dict[str, str]) -> None:
    """Build the version under a hidden name, or complete it if it was published before."""
    final = workspace.versions / manifest["version"]
    folder = final if final.exists() else disk.partial_name(final)
    folder.mkdir(parents=True, exist_ok=True)
    for shard in versions.shards_of(manifest):
        if _needs_link(workspace, folder, shard):
            store.link(workspace.shard(shard["key"]), folder / shard["path"])
    for name, text in texts.items():
        if not (folder / name).exists() or (name.endswith(".json") and not disk.read_json(folder / name, {})):
            with disk.replacing(folder / name) as partial:
                partial.write_text(text, encoding="utf-8", errors="backslashreplace")
    for path in [*(folder / split for split in manifest["splits"]), folder]:
        disk.sync(path)
    folder.rename(final)
    disk.sync(workspace.versions)


def _repair_others(workspace: Workspace, manifest: Json) -> None:
    """Older versions share their shards with this one, and so their damage."""
    keys = {shard["sha256"]: shard["key"] for shard in versions.shards_of(manifest)}
    for version in cleanup.published(workspace):
        for shard in version.shards if version.path.name != manifest["version"] else ():
            if shard["sha256"] in keys and _needs_link(workspace, version.path, shard):
                store.link(workspace.shard(keys[shard["sha256"]]), version.path / shard["path"])
    for mark in workspace.corrupt.glob("*"):
        if mark.name in keys:
            mark.unlink()


def _switch(workspace: Workspace, name: str) -> None:
    link = disk.partial_name(workspace.work / "current")
    link.symlink_to(f"versions/{name}")
    link.replace(workspace.current)
    disk.sync(workspace.output)
