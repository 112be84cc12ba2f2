"""Telling a source whose content changed from one that was only touched, copied or moved.

A fingerprint is made of a file's size, times and inode. It costs nothing to get, but also changes when the content does
not. The keys of scans and shards therefore use a content id: the hash of the first fingerprint that the content had.
When a known source has a new fingerprint and its old size, a checksum decides whether it keeps its id. A remote
file that had no checksum gets the new file's, if its fingerprint proves to be a hash of that content.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from shardmix.model import versions
from shardmix.model.manifest import Identity, SourceEntry
from shardmix.model.sources import Source, hive_values
from shardmix.stages.catalog.digests import taken_checksums
from shardmix.storage import content_hashes, disk, records
from shardmix.storage.workspace import Workspace

_NAME = "ledger.json"


@dataclass(frozen=True)
class _LedgerFile:
    sources: list[SourceEntry]


def remember(workspace: Workspace, entries: list[SourceEntry]) -> None:
    records.save(workspace.work / _NAME, _LedgerFile(entries))


def remembered(workspace: Workspace) -> list[SourceEntry]:
    """The sources as the last run saw them. Without a sound ledger, as they were last published."""
    stored = records.load(_LedgerFile, workspace.work / _NAME) or versions.last_manifest(workspace)
    return stored.sources if stored else []


class ContentLedger:
    """What earlier runs knew of the sources' content."""

    def __init__(self, workspace: Workspace, published: Sequence[SourceEntry]) -> None:
        self._workspace = workspace
        self._stored = remembered(workspace)
        self._known: dict[Identity, list[SourceEntry]] = {}
        self._checksums: dict[str, str] = {}  # by fingerprint
        for entry in (*published, *self._stored):
            self._known.setdefault(entry.identity, []).append(entry)
            if entry.xxh128:
                self._checksums[entry.fingerprint] = entry.xxh128
        self.reload()

    def reload(self) -> None:
        """Take in the checksums that jobs have cached."""
        self._checksums |= taken_checksums(self._workspace)

    def checksum(self, source: Source) -> str | None:
        return self._checksums.get(source.fingerprint)

    def assign(self, sources: Sequence[Source]) -> list[Source]:
        """Give each source its content id. Returns those for which that is provisional until they have a checksum."""
        undecided = []
        for source in sources:
            known_id = self._id_by_fingerprint(source)
            if known_id is None and (checksum := self.checksum(source)):
                known_id = self._ids_by_checksum(source).get(checksum)
            source.earlier_fingerprints = () if known_id else self._comparable(source)
            if source.earlier_fingerprints and (not self.checksum(source) or self._lacks_checksums(source)):
                undecided.append(source)
            source.content_id = known_id or disk.digest(source.fingerprint)
        return undecided

    def _earlier(self, source: Source) -> list[SourceEntry]:
        """The entries that could have the source's content, the oldest first."""
        return [entry for entry in self._known.get(source.identity, ()) if entry.bytes == source.size]

    def _comparable(self, source: Source) -> tuple[str, ...]:
        """The earlier fingerprints whose content can be compared with the source's."""
        earlier = (entry.fingerprint for entry in self._earlier(source))
        return tuple(each for each in earlier if each in self._checksums or content_hashes.is_hash(each))

    def _lacks_checksums(self, source: Source) -> bool:
        return any(each not in self._checksums for each in source.earlier_fingerprints)

    def _id_by_fingerprint(self, source: Source) -> str | None:
        same = (entry for entry in self._earlier(source) if entry.fingerprint == source.fingerprint)
        return next((entry.content_id for entry in same), None)

    def _ids_by_checksum(self, source: Source) -> dict[str, str]:
        """The content id of each checksum that the source has had. The oldest id wins."""
        ids: dict[str, str] = {}
        for entry in self._earlier(source):
            if checksum := self._checksums.get(entry.fingerprint):
                ids.setdefault(checksum, entry.content_id)
        return ids

    def entry(self, source: Source) -> SourceEntry:
        """The source as a manifest lists it."""
        folders = source.folder_values
        return SourceEntry(
            group=source.group,
            name=source.name,
            path=source.path,
            bytes=source.size,
            xxh128=self.checksum(source),
            fingerprint=source.fingerprint,
            rows=source.footer.rows,
            generation=source.generation,
            content_id=source.content_id,
            partitions=folders if folders != hive_values(source.name) else None,
            transformed=source.transformed.entry if source.transformed else None,
            arrival=source.arrival,
        )

    def save(self, sources: Sequence[Source]) -> None:
        if (entries := [self.entry(source) for source in sources]) != self._stored:
            remember(self._workspace, entries)
            self._stored = entries
