"""Pointing a bucket at the current version, and then deleting what no kept version needs.

The pointer goes first, then old manifests, and objects last. So whatever a reader can find is whole.
"""

from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor

from shardmix.model import upload_layout as layout
from shardmix.model.manifest import MANIFEST, Manifest
from shardmix.model.upload_layout import POINTER, Pointer
from shardmix.model.uploads import UploadState
from shardmix.stages.upload.survey import Survey


def switch(survey: Survey, state: UploadState, sent: Collection[str], check_lock: Callable[[], None]) -> int | None:
    """Give the bytes that this frees, or None if the bucket lacks the current version and so was left alone.

    `sent` are the versions whose files have just been checked. Others count only if the pointer lists them.
    """
    workspace, bucket = survey.workspace, survey.bucket
    whole = [name for name in survey.wanted if name in [*survey.listed, *sent] and survey.has_all(name)]
    if (current := workspace.current_version()) is None or current not in whole:
        return None
    keys = {name: found for name in _kept(survey, whole, state.keep_versions) if (found := _keys_of(survey, name))}
    pointer = Pointer(layout.FORMAT_VERSION, current, [*(name for name in keys if name != current), current])
    check_lock()
    if pointer != survey.pointer:
        if current not in state.announced:
            state.announced.append(current)
            state.save(workspace)
        bucket.write(POINTER, layout.encoded(pointer))
    state.current, state.versions = current, pointer.versions
    state.save(workspace)

    # A pinned version may be halfway there.
    needed = set().union(*keys.values(), (each.key for files in survey.wanted.values() for each in files))
    unused = [key for key in survey.sizes if key not in needed]

    def delete(key: str) -> int:
        check_lock()
        return survey.sizes[key] if bucket.delete_own(key) else 0

    manifests = {key for key in unused if key.endswith(f"/{MANIFEST}")}
    with ThreadPoolExecutor(8) as pool:
        freed = sum(pool.map(delete, manifests))
        freed += sum(pool.map(delete, [key for key in unused if key not in manifests]))
    bucket.abort_unfinished(layout.KEY.fullmatch)
    return freed


def _kept(survey: Survey, whole: list[str], keep: int) -> list[str]:
    """The bucket keeps what the disk keeps. If it has missed some versions, its own latest make up the number."""
    names = list(dict.fromkeys([*survey.listed, *whole]))
    gone = [name for name in names if not (survey.workspace.versions / name / MANIFEST).exists()]
    dropped = gone[: max(0, len(names) - keep)]
    return [name for name in names if name not in dropped]


def _keys_of(survey: Survey, version: str) -> set[str]:
    """The keys that a version needs. There are none if neither the disk nor the bucket has its manifest."""
    own = {key for key in survey.sizes if key.startswith(layout.version_key(version, ""))}
    if version in survey.wanted:
        return own | {each.key for each in survey.wanted[version]}
    stored = survey.bucket.read(layout.version_key(version, MANIFEST))
    manifest = layout.decoded(Manifest, stored, survey.bucket.url)
    return own | set(map(layout.object_key, manifest.stored_files)) if manifest else set()
