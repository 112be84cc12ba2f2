"""Telling a source whose content changed from one that was only touched or copied."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import xxhash

from shardmix.model.jobs import JobContext
from shardmix.model.sources import Source
from shardmix.model.versions import MANIFEST
from shardmix.storage import disk, fingerprints, packs, retries
from shardmix.storage.workspace import Workspace

LEDGER = "ledger.json"


@dataclass(frozen=True)
class Checksum:
    """What the cache holds under a fingerprint."""

    xxh128: str


def taken_checksums(workspace: Workspace) -> dict[str, str]:
    """The checksums that jobs have taken, by the sources' fingerprints."""
    return {key: cached.result.xxh128 for key, cached in packs.read(workspace.cache(packs.DIGESTS), Checksum).items()}


def checksum(source: Source) -> str:
    """The checksum of a source's content. With linked files, it is that of all their checksums, and of no path."""
    source.check_unchanged()
    paths = [source.path, *fingerprints.linked_fingerprints(source.fingerprint)]
    checksums = [retries.call(path, partial(_hash_file, path)) for path in paths]
    source.check_unchanged()
    return checksums[0] if len(checksums) == 1 else xxhash.xxh3_128_hexdigest("".join(checksums).encode())


def _hash_file(path: str) -> str:
    """XXH3-128, as `xxhsum -H2` prints it. SHA-256 would add a tenth to a job, and more on older processors."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


class Digests:
    """Records the checksums of sources in the background. That also brings them into the page cache."""

    def __init__(self, sources: Sequence[Source], workspace: Workspace) -> None:
        self._waiting = {source.identity: source for source in sources}
        # Syncing would wait for the job's other writes, and a checksum that a reboot loses is only taken again.
        self._writer = packs.PackWriter(workspace.cache(packs.DIGESTS), synced=False)
        self._background = ThreadPoolExecutor(1)
        self._started: list[Future[None]] = []

    def start(self, sources: Iterable[Source]) -> None:
        if new := [source for source in sources if self._waiting.pop(source.identity, None)]:
            self._started.append(self._background.submit(self._take, new))

    def _take(self, sources: list[Source]) -> None:
        for source in sources:
            self._writer.add(source.fingerprint, Checksum(checksum(source)))

    def finish(self, advance: Callable[[], object] = lambda: None) -> None:
        """Take the checksums that nobody has started, and wait for all."""
        for source in list(self._waiting.values()):
            self.start([source])
        for started in self._started:
            started.result()
            advance()
        self._background.shutdown()
        self._writer.seal()


def digest(sources: list[Source], context: JobContext) -> None:
    Digests(sources, context.workspace).finish(context.advance)


def remember(workspace: Workspace, entries: list[dict[str, Any]]) -> None:
    disk.write_checked(workspace.work / LEDGER, {"sources": entries})


def remembered(workspace: Workspace) -> list[dict[str, Any]]:
    """The sources as the last run saw them. Without a sound ledger, as they were last published."""
    stored = disk.read_checked(workspace.work / LEDGER) or disk.read_checked(workspace.work / MANIFEST)
    return list(stored.get("sources", []))


class ContentLedger:
    """Gives each source its token: the hash of the first fingerprint that was seen with its present content."""

    def __init__(self, workspace: Workspace, published: list[dict[str, Any]]) -> None:
        self._workspace = workspace
        self._stored = remembered(workspace)
        self._known: dict[tuple[str, str], list[dict[str, Any]]] = {}
        for entry in (*published, *self._stored):
            self._known.setdefault((entry["group"], entry["name"]), []).append(entry)
        self.reload()

    def reload(self) -> None:
        self._checksums = {e["fingerprint"]: e["xxh128"] for es in self._known.values() for e in es if e["xxh128"]}
        self._checksums |= taken_checksums(self._workspace)

    def checksum(self, source: Source) -> str | None:
        return self._checksums.get(source.fingerprint)

    def assign(self, sources: Sequence[Source]) -> list[Source]:
        """Set the tokens. Gives the sources whose content must be hashed first."""
        unsure = []
        for source in sources:
            earlier = [entry for entry in self._known.get(source.identity, ()) if entry["bytes"] == source.size]
            checksums = {self._checksums.get(entry["fingerprint"]): entry["token"] for entry in reversed(earlier)}
            checksums.pop(None, None)
            same = [entry["token"] for entry in earlier if entry["fingerprint"] == source.fingerprint]
            if not same and checksums and not self.checksum(source):
                unsure.append(source)
            source.content_id = (
                same[0] if same else checksums.get(self.checksum(source), disk.digest(source.fingerprint))
            )
        return unsure

    def entry(self, source: Source) -> dict[str, Any]:
        return {
            "path": source.path,
            "group": source.group,
            "name": source.name,
            "rows": source.footer.rows,
            "generation": source.generation,
            "bytes": source.size,
            "xxh128": self.checksum(source),
            "fingerprint": source.fingerprint,
            "token": source.content_id,
        }

    def save(self, sources: Sequence[Source]) -> None:
        if (entries := [self.entry(source) for source in sources]) != self._stored:
            remember(self._workspace, entries)
            self._stored = entries
