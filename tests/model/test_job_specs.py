"""A job runs only on the spec that its head wrote."""

from pathlib import Path

import pytest

from shardmix.errors import DamagedWorkError
from shardmix.model.jobs import Job, JobSpec
from shardmix.model.run_plan import PlanWork, RunPlan
from shardmix.storage.workspace import Workspace


def test_every_flipped_cut_or_lost_spec_is_refused():
    spec, path = JobSpec(Workspace(Path("out")), 100, 0, Job(PlanWork(RunPlan([])), 0, 0), "head"), Path("0.spec")
    spec.save(path, {})
    assert JobSpec.load(path) == spec
    whole = path.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole))]
    for damaged in [*flipped, *(whole[:at] for at in range(len(whole))), bytes(len(whole))]:
        path.write_bytes(damaged)
        with pytest.raises(DamagedWorkError):
            JobSpec.load(path)
    path.unlink()
    with pytest.raises(DamagedWorkError):
        JobSpec.load(path)
