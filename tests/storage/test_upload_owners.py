"""A prefix belongs to one output."""

import json
import shutil
from pathlib import Path

import pytest

from shardmix.errors import InputError
from shardmix.model.uploads import UploadState
from shardmix.stages.upload import ownership
from shardmix.storage import buckets
from shardmix.storage.workspace import Workspace

pytestmark = pytest.mark.remote
OWNER = "shardmix-owner.json"


def claim(bucket, output):
    workspace = Workspace(Path(output).absolute())
    workspace.output.mkdir(exist_ok=True)
    return ownership.claim(buckets.at(bucket.url), workspace, UploadState.load(workspace) or UploadState(output))


def point(bucket, **fields):
    bucket.put("current.json", json.dumps({"format_version": 1, "version": "v", "versions": ["v"]} | fields))


def test_another_output_is_refused_until_the_prefix_is_handed_over(bucket):
    claim(bucket, "first")
    with pytest.raises(InputError, match=f"belongs to another output, at .*first.*deleting {bucket.url}/{OWNER}"):
        claim(bucket, "second")
    point(bucket)
    bucket.delete(OWNER)
    assert claim(bucket, "second").version == claim(bucket, "second").version == "v"
    with pytest.raises(InputError, match="belongs to another output"):
        claim(bucket, "first")


def test_of_two_that_claim_at_once_one_is_refused(bucket):
    theirs = json.dumps({"format_version": 1, "id": "quick", "output": "/elsewhere"})
    bucket.before = lambda request: bucket.put(OWNER, theirs) if request.method == "PUT" else None
    with pytest.raises(InputError, match="/elsewhere"):
        claim(bucket, "slow")


def test_an_output_may_move_but_its_copy_is_refused(bucket):
    claim(bucket, "first")
    Path("first").rename("moved")
    claim(bucket, "moved")
    shutil.copytree("moved", "copy")
    with pytest.raises(InputError, match="moved, of which this output is a copy"):
        claim(bucket, "copy")
    point(bucket)  # as a copy on another machine would
    with pytest.raises(InputError, match="version v from another copy"):
        claim(bucket, "moved")


def test_a_foreign_pointer_and_a_later_format_are_refused(bucket):
    bucket.put("current.json", b'{"theirs": 1}')
    with pytest.raises(InputError, match="is not shardmix's"):
        claim(bucket, "out")
    point(bucket, format_version=2)
    with pytest.raises(InputError, match="newer shardmix"):
        claim(bucket, "out")
    assert not bucket.writes()
