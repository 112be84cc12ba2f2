"""From a job's rule to the function that does its work. Each is imported only by the job that needs it."""

import pkgutil
from collections.abc import Callable

from shardmix.errors import OutOfSpaceError, ShardmixError, out_of_space
from shardmix.model.jobs import Job, JobContext, Work

# Each function takes its rule's own kind of work, and a JobContext.
_FUNCTIONS = {
    "digest": "catalog.digests:digest",
    "ingest": "catalog.ingest:ingest",
    "transform": "catalog.transform.job:transform",
    "dedupe": "scan.dedupe.job:dedupe",
    "scan": "scan.jobs:scan",
    "keys": "scan.leaks:check_keys",
    "plan": "schedule.plan_job:write_plan",
    "mix": "mix.one_pass:mix",
    "mix global": "mix.all_in_memory:mix",
    "deal": "mix.two_passes:deal",
    "gather": "mix.two_passes:gather",
    "export": "export.job:export",
    "tally": "tally.job:tally",
    "publish": "publish.job:publish",
    "upload": "upload.job:upload",
    "hash": "verify.hashing:hash_rows",
    "compare": "verify.comparing:compare",
    "compare_export": "verify.exports:compare",
}


def function_for(work: Work) -> Callable[[Work, JobContext], None]:
    """Import the function that does this kind of work."""
    name = _FUNCTIONS[f"{work.rule} {work.variant}".strip()]
    function: Callable[[Work, JobContext], None] = pkgutil.resolve_name(f"shardmix.stages.{name}")
    return function


def execute(job: Job[Work], context: JobContext) -> None:
    """Do the job's work. Errors of the system become errors that the user can act on."""
    try:
        function_for(job.work)(job.work, context)
    except Exception as error:
        if number := out_of_space(error):
            raise OutOfSpaceError(number, context.workspace.output, context.workspace.scratch_root) from None
        if isinstance(error, OSError) and error.strerror:
            raise ShardmixError(f"{error.filename or 'A file'}: {error.strerror}. Fix that and run again.") from None
        raise
