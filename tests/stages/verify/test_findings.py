"""A deep check passes only on the word of every one of its jobs."""

import pytest

import kit
from shardmix.errors import ShardmixError
from shardmix.model import versions
from shardmix.stages.verify.deep import DeepCheck

KEYS = {"split_key": "id", "splits": {"train": {"where": "id < 9"}, "val": {"where": "id >= 9"}}}
ENTITIES = {"keep_together": "id"}
STRATA = {"derive": {"s": "id % 2"}, "stratify": "s", "shuffle": "global"}
DAMAGE = {
    "missing": lambda path: path.unlink(),
    "cut short": lambda path: path.write_text(path.read_text()[:20]),
    "another form": lambda path: path.write_text('{"other": 1}'),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    ("kind", "settings"),
    [("Hash", {}), ("Row", {}), ("Key", KEYS), ("Entity", ENTITIES), ("Strata", STRATA)],
)
def test_findings_that_cannot_be_loaded_fail_the_check(kind, settings, damage):
    class Damaged(DeepCheck):
        def stages(self):
            for stage in super().stages():
                yield stage
                for job in stage.jobs:
                    if job.work.findings.name == f"{kind}Findings-0.json":
                        DAMAGE[damage](job.work.findings)

    kit.run(kit.numbered({"a": [30]}), **settings)
    with pytest.raises(ShardmixError, match=f"{kind}Findings-0.json is missing or damaged"):
        kit.drive(Damaged(versions.resolve("out"), {}, kit.SITE))
