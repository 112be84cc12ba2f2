"""The upload jobs. Each reads a file once for its checksums, and sends it only if those are the manifest's."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from shardmix.errors import InputError, ShardmixError, listing
from shardmix.memory import budget
from shardmix.model.jobs import Job, JobContext, Work
from shardmix.model.uploads import Transfer, UploadWork
from shardmix.stages.schedule import per_file
from shardmix.stages.schedule.site import JobSizing
from shardmix.storage import buckets, retries
from shardmix.storage.bucket import BLOCK, Bucket, Content
from shardmix.storage.workspace import Workspace
from shardmix.units import MB

_COST_PER_BYTE = 4  # A cluster's time limit then allows for 5 MB/s.
_MOST_CONNECTIONS = 6
_LIBRARY = 40 * MB


def plan(bucket: Bucket, transfers: Sequence[Transfer], sizing: JobSizing) -> list[Job[Work]]:
    """Pack the files by size. A job sends as many at once as it has the memory for."""
    part = bucket.part_size(max(each.bytes for each in transfers)) or 2 * BLOCK
    each_holds = 3 * part  # One part is being sent, the next is read, and the library may copy one.
    connections = max(1, min(_MOST_CONNECTIONS, (budget.usable(sizing.limit) - _LIBRARY) // each_holds))
    costs = [_COST_PER_BYTE * each.bytes for each in transfers]
    work = partial(UploadWork, bucket.url, connections=connections)
    jobs = per_file.pack(transfers, costs, work, _LIBRARY + connections * each_holds, sizing)
    for each in jobs:
        each.threads = 1
    return jobs


def upload(work: UploadWork, context: JobContext) -> None:
    with resumable(context.workspace), ThreadPoolExecutor(work.connections) as pool:
        sent = list(pool.map(partial(_send, buckets.at(work.url), context), work.transfers))
        if damaged := [str(each.source) for each, is_sent in zip(work.transfers, sent, strict=True) if not is_sent]:
            raise ShardmixError(
                f"These files are missing or do not match the manifest, and were not uploaded:{listing(damaged)}\n"
                "The next run repairs those of the current version."
            )


def _send(bucket: Bucket, context: JobContext, transfer: Transfer) -> bool:
    """Gives False for a damaged file, which is marked for the next run to repair."""
    read = partial(Content.read, lambda: transfer.source.open("rb"), bucket.part_size(transfer.bytes))
    try:
        content = retries.call(str(transfer.source), read)
    except FileNotFoundError:
        return False
    if transfer.sha256 and content.sha256 != transfer.sha256:
        context.workspace.mark_damaged(transfer.sha256)
        return False
    bucket.send(transfer.key, content)
    context.advance()
    return True


@contextmanager
def resumable(workspace: Workspace) -> Iterator[None]:
    """Add to an error of the upload what it has left in place."""
    try:
        yield
    except ShardmixError as error:
        raise (InputError if isinstance(error, InputError) else ShardmixError)(
            f"{error}\nThe version {workspace.current_version()} stays published in {workspace.output}, but the "
            "upload is not finished. The same command finishes it."
        ) from None
