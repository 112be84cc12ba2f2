"""The examples for HTCondor and LSF, as far as they can be tested without a pool.

The generic executor takes the place of theirs, and notes the resources that their plugins read. It fails
two attempts and runs the third, since a node evaluates the profile's expressions again.
"""

from pathlib import Path

import pytest
import yaml

import kit
from shardmix.run import needs

EXAMPLES = {name: kit.ROOT / f"cluster/{name}.example.yaml" for name in ("htcondor", "lsf")}
NOTED = ["mem_mb", "runtime", "htcondor_request_mem_mb", "allowed_execute_duration", "getenv", "lsf_queue"]


@pytest.mark.workflow
def test_the_plugins_get_our_memory_and_time_on_each_attempt():
    defaults = {}
    for path in EXAMPLES.values():
        defaults |= yaml.safe_load(path.read_text())["default-resources"]
    noted = " ".join(f"{{resources.{name}}}" for name in NOTED)
    site = {
        "executor": "cluster-generic",
        "cluster-generic-submit-cmd": f"echo {noted} >> noted; test $(wc -l < noted) = 3 && sh",
        "default-resources": defaults,
        "seconds-between-status-checks": 1,
    }
    Path("site.yaml").write_text(yaml.safe_dump(site))
    config = kit.config_file(kit.numbered({"a": [10]}), execution={"memory": "850MB"})
    kit.command("shardmix", "run", config, "--profile", "cluster", "--profile", "site.yaml")
    assert len(kit.published().table()) == 10

    first, *retries = [line.split() for line in Path("noted").read_text().splitlines()]
    assert int(first[0]) <= 1200
    assert first[1:] == ["10", first[0], "600", "True", "normal"]
    assert [attempt[:4] for attempt in retries] == [["1350", "20", "1350", "1200"], ["1500", "30", "1500", "1800"]]


@pytest.mark.parametrize("need", [needs.megabytes, needs.seconds])
def test_a_job_of_another_workflow_gets_nothing(need):
    assert need(["data/a.csv", "my.spec"], 1) is None
