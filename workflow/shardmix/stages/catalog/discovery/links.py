"""Sources whose values lie partly in other files, as those of an HDF5 file may."""

import contextlib
import os
from dataclasses import dataclass, field
from functools import partial

from shardmix.errors import InputError
from shardmix.model.sources import Source
from shardmix.storage import files, fingerprints, retries


@dataclass
class _Reach:
    """What reading a source touches."""

    files: list[str] = field(default_factory=list)  # other than its own
    datasets: set[tuple[str, str]] = field(default_factory=set)  # each as its file and its name there

    def names_in(self, real_path: str) -> set[str]:
        return {name for file, name in self.datasets if os.path.realpath(file) == real_path}


def with_linked_files(source: Source) -> Source:
    """Add the files that a source links to to its fingerprint, so that a change of theirs is a change of the source."""
    if source.format == "hdf5":
        statuses = {path: files.status(path) for path in _reach(source).files}
        linked = {path: status.fingerprint for path, status in statuses.items()}
        source.fingerprint = fingerprints.with_links(source.fingerprint, linked)
        source.modified = max([source.modified, *(status.modified for status in statuses.values())])
    return source


def refuse_doubled(sources: list[Source]) -> None:
    """Refuse a source that takes values from another source, as a virtual dataset does from the parts beside it."""
    linking = [source for source in sources if fingerprints.linked_fingerprints(source.fingerprint)]
    if not linking:
        return
    by_path = {os.path.realpath(source.path): source for source in sources if source.format == "hdf5"}
    for source in linking:
        paths = map(os.path.realpath, fingerprints.linked_fingerprints(source.fingerprint))
        others = {path: by_path[path] for path in paths if path in by_path}
        reach = _reach(source) if others else _Reach()
        for path, other in others.items():
            if shared := sorted(reach.names_in(path) & _reach(other).names_in(path)):
                raise InputError(
                    f"{source.path} links to '{shared[0]}' in {other.path}, which is a source too, so those rows "
                    "would be used twice. Narrow the group's files to one of them."
                )


def _reach(source: Source) -> _Reach:
    """For a file that cannot be read, what was found until then. Its reader reports the fault later."""
    reach = _Reach()
    with contextlib.suppress(InputError, OSError):
        retries.call(source.path, partial(_explore, source, reach))
    return reach


def _explore(source: Source, reach: _Reach) -> None:
    from shardmix.formats.arrays import hdf5_links  # this loads NumPy and pyarrow, which most discoveries do without

    with hdf5_links.walk(source) as walk:
        try:
            walk.run()
        finally:
            reach.files = list(walk.linked_files)
            reach.datasets = {place for entry in walk.entries for place in entry.backing.places}
