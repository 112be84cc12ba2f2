"""What Slurm's words mean for a run: whether a job can still start, and what the user can do if it cannot."""

import re
from dataclasses import dataclass

from shardmix.run.slurm import QueueEntry

_RESUMES = "The same command resumes the work."
_ANOTHER_PARTITION = "Choose another slurm_partition in your site's profile"


@dataclass(frozen=True)
class Request:
    """What one job asks of Slurm."""

    rule: str  # as Snakemake knows it, so in a module with its prefix
    minutes: int | None
    megabytes: int | None
    threads: int

    def __str__(self) -> str:
        return f"runtime={self.minutes}, mem_mb={self.megabytes} and threads={self.threads}"


# The first pattern that matches a reason or a message of sbatch's gives the way out.
_WAYS_OUT = {
    "MaxSubmit|GrpSubmit": "Give --jobs a number within your limit of submitted jobs, counting your other jobs too.",
    "time.?limit|wall": (
        f"{_ANOTHER_PARTITION}, or ask for fewer minutes with --set-resources {{rule}}:runtime=MINUTES. "
        "A higher execution.nodes makes each job shorter."
    ),
    "mem": f"{_ANOTHER_PARTITION}, or lower execution.memory.",
    "cpu|node configuration|PartitionConfig": f"{_ANOTHER_PARTITION}, or lower execution.threads or execution.memory.",
    # sbatch speaks of "accounting/QOS policy" for any limit.
    r"account(?!ing)": "Set slurm_account in your site's profile to an account that may use the partition.",
    "partition": "Set slurm_partition in your site's profile to one that sinfo lists.",
}
_GENERAL_WAY_OUT = "Check the partition, account, QOS and other resources in your site's profile."

# Reasons for pending that no other job's end can remove. Limits per user or group are not among them, and neither is
# PartitionNodeLimit, which Slurm also gives while nodes are drained.
_LASTING = re.compile(
    r"PartitionTimeLimit|PartitionConfig|BadConstraints|MaxMemPerLimit|DependencyNeverSatisfied"
    r"|(Account|QOS)NotAllowed|not.permitted.to.use.this.partition|(Assoc|QOS)Max\w*Per(Job|Node)|QOSMin"
)
_LASTING_IF_IT_STAYS = ("InvalidAccount", "InvalidQOS")  # Slurm may also say these until it has looked them up.
_LOOKUP_SECONDS = 600

_UNREACHABLE = re.compile(r"unable to contact|timed out|temporarily|try again|connection|zero bytes", re.IGNORECASE)


def can_never_start(entry: QueueEntry, seconds: float) -> bool:
    """Whether a job that has been pending for this reason for so many seconds will pend for ever."""
    if entry.state != "PENDING" or "," in entry.partition:  # The reason is of one partition, and another may take it.
        return False
    if entry.reason in _LASTING_IF_IT_STAYS:
        return seconds >= _LOOKUP_SECONDS
    return seconds > 0 and bool(_LASTING.search(entry.reason))


def is_passing(refusal: str) -> bool:
    """Whether sbatch only failed to reach Slurm, so that another try may succeed."""
    return bool(_UNREACHABLE.search(refusal))


def explain_refusal(request: Request, words: str) -> str:
    way_out = f"Once Slurm answers again, {_RESUMES.lower()}" if is_passing(words) else _way_out(request, words)
    quoted = "".join(f"\n  {line.strip()}" for line in words.splitlines() if line.strip())
    return f"Slurm did not accept a {request.rule} job that asks for {request}:{quoted}\n{way_out}"


def explain_never_starting(request: Request, entry: QueueEntry) -> str:
    return (
        f"A {request.rule} job can never start in the partition {entry.partition}, and was cancelled. "
        f"Slurm's reason is {entry.reason}, and the job asks for {request}.\n{_way_out(request, entry.reason)}"
    )


def explain_end(request: Request, state: str | None) -> str:
    """Say how Slurm ended a job. `state` is None for one that it no longer lists."""
    if state is None:
        return f"A {request.rule} job vanished from Slurm's queue without a result. {_RESUMES}"
    way_out = {
        "TIMEOUT": f"Ask for more minutes with --set-resources {request.rule}:runtime=MINUTES.",
        "OUT_OF_MEMORY": f"Ask for more with --set-resources {request.rule}:mem_mb=MEGABYTES.",
        "PREEMPTED": "Choose a slurm_partition whose jobs are preempted less often.",
    }
    return f"Slurm ended a {request.rule} job as {state}. {way_out.get(state, _RESUMES)}"


def _way_out(request: Request, words: str) -> str:
    specific = words.replace("(job submit limit, user's size and/or time limits)", "")  # sbatch adds it to any limit.
    matching = (way for pattern, way in _WAYS_OUT.items() if re.search(pattern, specific, re.IGNORECASE))
    return next(matching, _GENERAL_WAY_OUT).format(rule=request.rule)
