"""Computing the checksums of sources.

Jobs compute them in the background and cache them by fingerprint. From those, the head's `ledger` tells whether a file
that was touched or copied still has the same content.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import xxhash

from shardmix.model.jobs import JobContext
from shardmix.model.sources import Source
from shardmix.model.work import DigestWork
from shardmix.storage import content_hashes, files, fingerprints, packs, retries
from shardmix.storage.workspace import Workspace


@dataclass(frozen=True)
class Checksum:
    """What the cache holds under a fingerprint."""

    xxh128: str


class Hashed(NamedTuple):
    """What one pass over a source's content has found."""

    checksum: str
    proven: set[str]  # the given fingerprints that are hashes of the same content


def taken_checksums(workspace: Workspace) -> dict[str, str]:
    """Read the checksums that jobs have cached, by the sources' fingerprints."""
    return {key: cached.result.xxh128 for key, cached in packs.read(workspace.cache(packs.DIGESTS), Checksum).items()}


def checksum(source: Source) -> str:
    """Compute the checksum of a source's content. With linked files, it covers all their checksums but no path."""
    return compare(source, ()).checksum


def compare(source: Source, others: Sequence[str]) -> Hashed:
    """Compute the checksum, and find those among the fingerprints of `others` that are hashes of the same content."""
    source.check_unchanged()
    own = retries.call(source.path, partial(_hash_file, source.path, others))
    paths = fingerprints.linked_fingerprints(source.fingerprint)
    linked = [retries.call(path, partial(_hash_file, path, ())).checksum for path in paths]
    source.check_unchanged()
    return Hashed(xxhash.xxh3_128_hexdigest("".join([own.checksum, *linked]).encode()), set()) if linked else own


def _hash_file(path: str, others: Sequence[str]) -> Hashed:
    """Give a file's XXH3-128, as `xxhsum -H2` prints it, and the fingerprints among `others` that match it.

    SHA-256 would add a tenth to a job's time, and more on older processors.
    """
    own, comparison = xxhash.xxh3_128(), content_hashes.Comparison(others)
    with files.open(path) as file:
        while block := file.read(1 << 18):
            own.update(block)
            comparison.update(block)
    return Hashed(own.hexdigest(), comparison.matching())


class Digests:
    """Records the checksums of sources in the background. That also brings them into the page cache."""

    def __init__(self, sources: Sequence[Source], workspace: Workspace) -> None:
        self._waiting = {source.identity: source for source in sources}
        # Syncing would wait for the job's other writes, and a checksum that a reboot loses is only computed again.
        self._writer = packs.PackWriter(workspace.cache(packs.DIGESTS), synced=False)
        self._background = ThreadPoolExecutor(1)
        self._started: list[Future[None]] = []

    def start(self, sources: Iterable[Source]) -> None:
        """Queue the checksums of these sources, apart from those that are not wanted or already queued."""
        if new := [source for source in sources if self._waiting.pop(source.identity, None)]:
            self._started.append(self._background.submit(self._compute, new))

    def _compute(self, sources: list[Source]) -> None:
        for source in sources:
            own, proven = compare(source, source.earlier_fingerprints)
            for fingerprint in (*proven, source.fingerprint):
                self._writer.add(fingerprint, Checksum(own))

    def finish(self, advance: Callable[[], object] = lambda: None) -> None:
        """Queue the remaining checksums, wait for all and store them. `advance` is called as each batch ends."""
        for source in list(self._waiting.values()):
            self.start([source])
        for started in self._started:
            started.result()
            advance()
        self._background.shutdown()
        self._writer.seal()


def digest(work: DigestWork, context: JobContext) -> None:
    """Run a job that only computes the checksums of its sources."""
    Digests(work.sources, context.workspace).finish(context.advance)
