"""What a job is, whatever it does. The head plans jobs and writes a spec for each, and a worker runs it.

A job never sees the live config. All that it needs is in its work, whose kinds are in `work`.
"""

import json
import pickle
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO, Any, ClassVar, Generic, TypeVar

from shardmix.errors import DamagedWorkError
from shardmix.memory.gauge import Gauge
from shardmix.storage import access
from shardmix.storage.workspace import Workspace

_CHECKSUM_BYTES = 4


class Work:
    """The arguments of one job. `worker/dispatch.py` names the function that does each rule's work."""

    rule: ClassVar[str]
    variant: ClassVar[str] = ""  # tells the kinds of work of one rule apart

    def describe(self) -> str:
        """A few words on what the job covers, for Snakemake's messages. They hold no text of the user's."""
        return "a part of the work"

    @property
    def iterations(self) -> list[int]:
        """The places in the version's plan of the shards that the job writes."""
        return []


WorkType = TypeVar("WorkType", bound=Work, covariant=True)


@dataclass
class Job(Generic[WorkType]):
    work: WorkType
    cost: int  # bytes decoded and encoded
    memory: int  # the resident bytes with which it runs at full speed
    steps: int = 1  # how often it reports progress
    threads: int = 1

    @property
    def rule(self) -> str:
        return self.work.rule


@dataclass
class Stage:
    """Jobs that can be planned together. The next stage is planned when they are all done."""

    jobs: Sequence[Job[Work]]
    last: bool = False


@dataclass
class JobContext:
    """What a running job has to hand."""

    workspace: Workspace
    run_folder: Path
    gauge: Gauge
    threads: int = 1
    advance: Callable[[], object] = lambda: None  # reports that one of the job's steps is done
    decoded: int = 0  # The job adds up these bytes for its receipt.
    spilled: int = 0
    user_code: str = ""  # the user's code that is at work, as the subject of a sentence

    def is_wanted(self) -> bool:
        """Whether the job's run still has the output. A newer run removes the old one's folder."""
        return self.run_folder.exists()


@dataclass(frozen=True)
class JobResources:
    """What Snakemake reserves for a job, and says of it. A node reads it without the libraries."""

    threads: int
    megabytes: int
    retry_megabytes: int | None  # for a second attempt, if that should get more
    minutes: int
    description: str

    def megabytes_on(self, attempt: int) -> int:
        """Attempts count from 1."""
        again = self.retry_megabytes
        return again + (attempt - 1) * again // 8 if again and attempt > 1 else self.megabytes

    def minutes_on(self, attempt: int) -> int:
        return self.minutes * attempt

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, path: Path) -> "JobResources":
        return cls(**json.loads(path.read_text()))


class Shared:
    """A large part of their work that many jobs have in common. It is written once, and not into every spec."""


@dataclass(frozen=True)
class JobSpec:
    """All that a worker is told. A spec is pickled, since only the run that wrote it ever reads it."""

    workspace: Workspace
    memory_limit: int  # `execution.memory`
    overhead: int  # the bytes of its reservation that other processes on the node take
    job: Job[Work]
    viewpoint: str  # the head's, from which it took the sources' fingerprints
    servers: dict[str, access.Access] = field(default_factory=access.configured)  # how the head reaches them

    def save(self, path: Path, shared_files: dict[Shared, Path]) -> None:
        """`shared_files` has the shared parts that are written already. Any new one is added to it."""
        with _with_checksum(path) as file:
            _SpecPickler(file, path.with_suffix(".shared"), shared_files).dump(self)

    @staticmethod
    def load(path: Path) -> "JobSpec":
        spec: JobSpec = _unpickle(path)
        return spec


@dataclass
class _SummedFile:
    """Takes the checksum of what is written through it, so that a large spec is never held whole."""

    file: IO[bytes]
    crc: int = 0

    def write(self, data: bytes) -> int:
        self.crc = zlib.crc32(data, self.crc)
        return self.file.write(data)


class _SpecPickler(pickle.Pickler):
    def __init__(self, file: _SummedFile, spare_path: Path, shared_files: dict[Shared, Path]) -> None:
        super().__init__(file)
        self._spare_path, self._shared_files = spare_path, shared_files

    def reducer_override(self, value: object) -> Any:
        """Put a reference to its file in the place of a shared part."""
        if not isinstance(value, Shared):
            return NotImplemented
        if value not in self._shared_files:
            path = self._shared_files[value] = self._spare_path.with_suffix(f".{len(self._shared_files)}.shared")
            with _with_checksum(path) as file:
                pickle.dump(value, file)
        return _unpickle, (self._shared_files[value],)


@contextmanager
def _with_checksum(path: Path) -> Iterator[_SummedFile]:
    """End the file with a checksum. A pickle with a flipped bit may still load, and then names other rows."""
    with path.open("wb") as file:
        yield (summed := _SummedFile(file))
        file.write(summed.crc.to_bytes(_CHECKSUM_BYTES))


def _unpickle(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            pickled, stated = file.read(max(0, path.stat().st_size - _CHECKSUM_BYTES)), file.read()
    except FileNotFoundError:
        raise DamagedWorkError(path) from None
    if not pickled or stated != zlib.crc32(pickled).to_bytes(_CHECKSUM_BYTES):
        raise DamagedWorkError(path)
    return pickle.loads(pickled)
