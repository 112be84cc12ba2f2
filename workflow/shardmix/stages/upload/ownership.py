"""Keeping two outputs from uploading to one prefix, where each would delete the versions of the other."""

import os
from pathlib import Path

from shardmix.errors import InputError
from shardmix.model import upload_layout as layout
from shardmix.model.upload_layout import OWNER, POINTER, Owner, Pointer
from shardmix.model.uploads import UploadState
from shardmix.storage.bucket import Bucket
from shardmix.storage.workspace import Workspace


def check(bucket: Bucket, workspace: Workspace, state: UploadState) -> tuple[Owner | None, Pointer | None]:
    """Give the records of a prefix that is free or ours, and refuse any other. This only reads."""
    claimed, pointed = bucket.read(OWNER), bucket.read(POINTER)
    owner, pointer = layout.decoded(Owner, claimed, bucket.url), layout.decoded(Pointer, pointed, bucket.url)
    if claimed is None:
        if pointed is not None and pointer is None:
            raise InputError(f"{bucket.url}/{POINTER} is not shardmix's, and would be replaced. Choose another prefix.")
    elif owner is None:
        raise _refusal(bucket, "has a damaged record of its owner")
    elif owner.id != state.id:
        earlier = "an earlier" if owner.output == os.path.realpath(workspace.output) else "another"
        raise _refusal(bucket, f"belongs to {earlier} output, at {owner.output}")
    elif _is_original(Path(owner.output), workspace, state):
        raise _refusal(bucket, f"belongs to {owner.output}, of which this output is a copy")
    elif pointer and pointer.version not in state.announced:
        raise _refusal(bucket, f"has the version {pointer.version} from another copy of this output")
    return owner, pointer


def claim(bucket: Bucket, workspace: Workspace, state: UploadState) -> Pointer | None:
    """Make the prefix ours, unless it is another's, and give its pointer."""
    owner, pointer = check(bucket, workspace, state)
    if owner != (ours := Owner(layout.FORMAT_VERSION, state.id, os.path.realpath(workspace.output))):
        if pointer and pointer.version not in state.announced:  # The prefix was handed over.
            state.announced.append(pointer.version)
        state.save(workspace)
        bucket.write(OWNER, layout.encoded(ours), replace=owner is not None)
        _, pointer = check(bucket, workspace, state)  # Another output may have been quicker.
    return pointer


def _is_original(folder: Path, workspace: Workspace, state: UploadState) -> bool:
    """Whether the output that last uploaded is still in this other folder. If it is not, it has moved here."""
    try:
        other = UploadState.load(Workspace(folder))
    except PermissionError:
        return True
    return other is not None and other.id == state.id and not folder.samefile(workspace.output)


def _refusal(bucket: Bucket, problem: str) -> InputError:
    return InputError(
        f"{bucket.url} {problem}. Choose another prefix for upload. Or hand this one over by deleting "
        f"{bucket.url}/{OWNER}: the next run then replaces the versions there with its own."
    )
