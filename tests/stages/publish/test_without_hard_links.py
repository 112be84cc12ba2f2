"""An output on a file system that, like AFS, links no file into another folder."""

import errno
import os
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import kit
from shardmix.errors import ShardmixError


def test_the_space_check_counts_the_copies(monkeypatch):
    def link(source, target):
        raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))

    def run(output, room):
        monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=room * size))
        return kit.run({"a": "data"}, output=output, shards={"count": 4})

    kit.write("data/f.parquet", {"x": np.random.default_rng(0).integers(0, 2**63, 200_000)}, use_dictionary=False)
    size = os.path.getsize("data/f.parquet")
    linked = run("linked", room=1.6)
    monkeypatch.setattr(os, "link", link)
    with pytest.raises(ShardmixError, match="no hard links"):
        run("copied", room=1.6)
    copied = run("copied", room=3)
    assert copied.contents() == linked.contents()
    copied.files()[0].unlink()
    assert run("copied", room=0.5).contents() == linked.contents()  # A repair copies only what is lost.
