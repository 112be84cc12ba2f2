"""Which differences count as a change of a source, on the head's node and on others."""

import os
from pathlib import Path

import pytest

from shardmix.storage import files, fingerprints
from shardmix.storage.fingerprints import SourceChangedError, check_unchanged


@pytest.fixture
def renumbered(monkeypatch):
    """The fingerprint that the file `f` would have with another inode number, on a disk."""
    monkeypatch.setattr(fingerprints, "_sees_heads_inodes", True)
    monkeypatch.setattr(fingerprints, "_MOUNTS", Path("mounts"))
    Path("f").write_text("one")
    info = os.stat("f")
    times = f"{info.st_size}:{info.st_mtime_ns}:{info.st_ctime_ns}"
    assert files.status("f").fingerprint == f"{times}:{info.st_ino}"  # as the first release stored it
    return f"{times}:{info.st_ino + 1}"


def test_beside_the_head_another_inode_is_another_file(renumbered):
    fingerprints.compare_from(Path(), fingerprints.viewpoint(Path()))
    with pytest.raises(SourceChangedError):
        check_unchanged("f", renumbered)


@pytest.mark.parametrize("where", ["node", "fuse"])
def test_where_inodes_are_made_up_a_replaced_file_is_still_noticed(renumbered, where):
    before = os.stat("f")
    if where == "node":
        fingerprints.compare_from(Path(), "another node's")
    else:
        device = f"{os.major(before.st_dev)}:{os.minor(before.st_dev)}"
        Path("mounts").write_text(f"36 25 {device} / /data rw,nosuid shared:1 - fuse.sshfs host:/data rw\n")
    check_unchanged("f", fingerprints.with_links(renumbered, {"f": renumbered}))
    Path("new").write_text("two")
    while os.stat("new").st_ctime_ns == before.st_ctime_ns or os.stat("new").st_mtime_ns != before.st_mtime_ns:
        os.utime("new", ns=(before.st_atime_ns, before.st_mtime_ns))
    os.rename("new", "f")
    with pytest.raises(SourceChangedError):
        check_unchanged("f", renumbered)


def test_an_etag_is_compared_whole():
    assert fingerprints.without_inodes("5:etag:12:34") == "5:etag:12:34"
