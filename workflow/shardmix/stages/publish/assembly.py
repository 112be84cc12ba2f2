"""Building a version's folder from the store, and making it current. Callers hold the short lock.

A version appears by one rename and becomes current by another, so that a crash never leaves half of either.
"""

from pathlib import Path

from shardmix.model import versions
from shardmix.model.exports import ExportFile
from shardmix.model.holdings import HOLDINGS, Holdings
from shardmix.model.manifest import MANIFEST, Manifest, StoredFile
from shardmix.model.versions import PublishedVersion
from shardmix.report import files
from shardmix.stages.publish import cleanup, store
from shardmix.storage import disk
from shardmix.storage.workspace import Workspace


def as_first_published(
    workspace: Workspace, manifest: Manifest, texts: dict[str, str], previous: PublishedVersion | None
) -> dict[str, str]:
    """Of this run's `texts`, give those that belong to the version. This alone needs no lock.

    A version that is there already keeps the plots that it was first published with. They can differ from this run's:
    early releases stored none, and the plots of jobs depend on which jobs ran. Nor does it gain or lose its holdings.
    """
    folder = workspace.versions / manifest.version
    if not folder.exists():
        return texts
    if listed := disk.read_json(folder / MANIFEST, {}).get("files"):
        paths = listed
    elif previous and previous.manifest.version == manifest.version:
        paths = previous.manifest.files
    else:  # no manifest of it is left
        paths = [*texts, *(path for path in files.job_plot_paths(manifest) if (folder / path).exists())]
    kept = {path: text for path, text in texts.items() if not files.is_plot(path) and path != HOLDINGS}
    if HOLDINGS in paths:
        kept[HOLDINGS] = texts.get(HOLDINGS) or Holdings([], []).text()
    for path in filter(files.is_plot, paths):
        if (folder / path).exists():
            kept[path] = (folder / path).read_text(encoding="utf-8", errors="replace")
        else:
            kept[path] = texts.get(path) or files.lost_plot(path)
    return kept


def assemble(workspace: Workspace, manifest: Manifest, texts: dict[str, str]) -> None:
    """Build the version under a hidden name, or complete it if it was published before.

    `texts` are the contents of its files that are not in the store, by name.
    """
    final = workspace.versions / manifest.version
    folder = final if final.exists() else disk.partial_name(final)
    folder.mkdir(parents=True, exist_ok=True)
    for file in manifest.stored_files:
        if needs_link(workspace, folder, file):
            _put(store.path_of(workspace, file), folder, file)
    for name, text in texts.items():
        if _needs_writing(folder / name):
            (folder / name).parent.mkdir(exist_ok=True)
            with disk.replacing(folder / name) as partial:
                partial.write_text(text, encoding="utf-8", errors="backslashreplace")
    for name in [*manifest.folders, "."]:
        disk.sync(folder / name)
    folder.rename(final)
    disk.sync(workspace.versions)


def _put(stored: Path, version: Path, file: StoredFile) -> None:
    """salt reuses any virtual dataset that it finds, so one that it made while this file was lost must go first."""
    if isinstance(file, ExportFile) and not version.name.endswith(disk.PARTIAL):
        cleanup.virtual_datasets(version, cleanup.Removed())
    store.link(stored, version / file.path)


def needs_link(workspace: Workspace, folder: Path, file: StoredFile) -> bool:
    return store.is_damaged(workspace, file) or not disk.has_size(folder / file.path, file.bytes)


def _needs_writing(path: Path) -> bool:
    return not path.exists() or (path.suffix == ".json" and not disk.read_json(path, {}))


def repair_older_versions(workspace: Workspace, manifest: Manifest) -> None:
    """Older versions share their files with this one, and so their damage. Give them the sound files too."""
    sound = {file.sha256: file for file in manifest.stored_files}
    for version in versions.published(workspace):
        if version.path.name == manifest.version:
            continue
        for file in version.manifest.stored_files:
            if file.sha256 in sound and needs_link(workspace, version.path, file):
                _put(store.path_of(workspace, sound[file.sha256]), version.path, file)
    for mark in workspace.corrupt.glob("*"):
        if mark.name in sound:
            mark.unlink()


def switch_current(workspace: Workspace, version: str) -> None:
    if workspace.current_version() != version:
        # After a return to an older version, tools that go by times must see that there is news.
        (workspace.versions / version / MANIFEST).touch()
    link = disk.partial_name(workspace.work / "current")
    link.symlink_to(f"versions/{version}")
    link.replace(workspace.current)
    disk.sync(workspace.output)
