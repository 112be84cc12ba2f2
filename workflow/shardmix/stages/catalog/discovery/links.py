"""Sources whose values lie partly in other files, as those of an HDF5 file may.

Discovery does two things about them. It watches the linked files as it watches the source, and it refuses two sources
that would give the same rows. The reader finds the links.
"""

import os

from shardmix import formats
from shardmix.errors import InputError
from shardmix.formats.protocol import Links
from shardmix.model.sources import Source
from shardmix.storage import files, fingerprints


def with_linked_files(source: Source) -> Source:
    """Add the files that a source links to to its fingerprint, so that a change of theirs is a change of the source."""
    if _may_link(source):
        statuses = {path: files.status(path) for path in _links(source).files}
        linked = {path: status.fingerprint for path, status in statuses.items()}
        source.fingerprint = fingerprints.with_links(source.fingerprint, linked)
        source.modified = max([source.modified, *(status.modified for status in statuses.values())])
    return source


def refuse_doubled(sources: list[Source]) -> None:
    """Refuse a source that takes values from another source, as a virtual dataset does from the parts beside it."""
    linking = [source for source in sources if fingerprints.linked_fingerprints(source.fingerprint)]
    if not linking:
        return
    by_path = {os.path.realpath(source.path): source for source in sources if _may_link(source)}
    for source in linking:
        linked_paths = map(os.path.realpath, fingerprints.linked_fingerprints(source.fingerprint))
        others = {path: by_path[path] for path in linked_paths if path in by_path}
        if not others:
            continue
        links = _links(source)
        for path, other in others.items():
            if shared := sorted(_arrays_in(path, links) & _arrays_in(path, _links(other))):
                raise InputError(
                    f"{source.path} links to '{shared[0]}' in {other.path}, which is a source too, so those rows "
                    "would be used twice. Narrow the group's files to one of them."
                )


def _may_link(source: Source) -> bool:
    """Whether the source can have links. This loads no reader, which would make discovery import pyarrow."""
    return formats.FORMATS[source.format].may_link and not source.remote


def _links(source: Source) -> Links:
    return formats.reader(source).links(source)


def _arrays_in(real_path: str, links: Links) -> set[str]:
    """The names of the arrays that a source with these `links` reads from the file at `real_path`."""
    return {place.name for place in links.places if os.path.realpath(place.file) == real_path}
