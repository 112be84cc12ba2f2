"""Why a job failed: what the job records, and what the head concludes when it could record nothing.

A job's files share one stem. The shell that starts a job ends its log with the exit status of a job that failed.
"""

import json
import re
import signal
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from shardmix import errors
from shardmix.errors import InputError, OutOfSpaceError, ShardmixError
from shardmix.storage import disk
from shardmix.storage.workspace import Workspace

_STATUS = re.compile(r"exit status (\d+)\n?\Z")
_SIGNALLED = 128  # a shell adds this to the number of the signal that ended a process
_SHOWN = 6  # the most failures that one message lists
_PROBE_BYTES = 4096
_RESUMES = "The same command resumes the work."


@dataclass(frozen=True)
class Failure:
    """What a failed job tells the head, in the file `.error` beside its log."""

    message: str
    exit_code: int = ShardmixError.exit_code
    retryable: bool = True
    see_log: bool = False  # the job's log has more to say, such as a traceback

    def save(self, stem: Path) -> None:
        stem.with_suffix(".error").write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, stem: Path) -> "Failure | None":
        """Read the failure that the job with this stem recorded, or give None if there is no whole record."""
        stored = disk.read_json(stem.with_suffix(".error"), {})
        return cls(**stored) if stored.keys() == {field.name for field in fields(cls)} else None


def _log_of(stem: Path) -> str:
    log = stem.with_suffix(".log")
    return log.read_text(errors="replace") if log.exists() else ""


def has_exit_status(stem: Path) -> bool:
    """Whether the job's process failed, and its shell lived to record that."""
    return bool(_STATUS.search(_log_of(stem)))


def _from_exit_status(stem: Path, workspace: Workspace) -> Failure | None:
    """Infer a job's failure from the exit status in its log. Gives None if its shell recorded none."""
    job, log = f"A {stem.parent.name} job", _log_of(stem)
    if not (match := _STATUS.search(log)):
        return None
    status = int(match[1])
    if status in OutOfSpaceError.NUMBERS:
        return Failure(str(OutOfSpaceError(status, workspace.output, workspace.scratch_root)))
    if status - _SIGNALLED not in set(signal.Signals):
        last_line = "".join(f": {line}" for line in log[: match.start()].splitlines()[-1:])
        return Failure(f"{job} ended with exit status {status}{last_line}", see_log=True)
    cause = signal.Signals(status - _SIGNALLED)
    if cause == signal.SIGKILL:
        return Failure(
            f"{job} was killed by SIGKILL, which is also how the kernel ends a process when memory runs out. "
            f"{_RESUMES} If memory was short, run fewer jobs at once with --cores, or lower execution.memory."
        )
    if cause in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        return Failure(f"{job} was stopped by {cause.name}. {_RESUMES}")
    return Failure(f"{job} crashed with {cause.name} ({signal.strsignal(cause)}).", see_log=True)


def _without_record(undone: list[Path], workspace: Workspace) -> ShardmixError | None:
    """Explain why unfinished jobs left no trace of a failure, or give None if none of them started.

    A full disk or quota keeps jobs from recording anything, so that is tested first.
    """
    try:
        if undone:
            disk.write_json(undone[0].with_suffix(".probe"), "." * _PROBE_BYTES)
    except OSError as error:
        if number := errors.out_of_space(error):
            return OutOfSpaceError(number, workspace.output)
    if started := [stem for stem in undone if stem.with_suffix(".steps").exists()]:
        return ShardmixError(
            f"A {started[0].parent.name} job was ended together with its shell, as by a cluster's time limit, a "
            f"cancellation or a dead node. {_RESUMES}"
        )
    return None


def error_of(undone: list[Path], workspace: Workspace) -> ShardmixError | None:
    """Build one error for the unfinished jobs with these stems, or give None if none of them started."""
    recorded = [(failure, stem) for stem in undone if (failure := Failure.load(stem))]
    known = {stem for _, stem in recorded}
    inferred = [
        (failure, stem) for stem in undone if stem not in known and (failure := _from_exit_status(stem, workspace))
    ]
    if not (distinct := dict(recorded + inferred)):
        return _without_record(undone, workspace)
    messages = [failure.message for failure in distinct]
    for index, (failure, stem) in enumerate(list(distinct.items())[:_SHOWN]):
        if failure.see_log:  # the run's own folder does not outlive the next run, or a deep check
            messages[index] += "\n" + errors.keep_details("Its log, with any traceback,", _log_of(stem))
    kind = InputError if any(failure.exit_code == InputError.exit_code for failure in distinct) else ShardmixError
    return kind(messages[0] + errors.listing(messages[1:], most=_SHOWN - 1))
