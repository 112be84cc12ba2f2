"""Real jobs under a small `execution.memory`, on inputs that are larger than it. `bench/` has the large cases."""

import os
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import kit
from shardmix.memory import allocator, budget
from shardmix.memory.gauge import of_machine
from shardmix.stages.schedule.site import JobSizing, Site

LIMIT = 400_000_000


def bounded(groups, **settings):
    """Run the real command. Gives the bytes that its jobs spilled."""
    kit.command("shardmix", "run", kit.config_file(groups, execution={"memory": LIMIT}, **settings))
    assert 0 < max(receipt["peak"] for receipt in kit.receipts()) < LIMIT
    return sum(receipt.get("spilled", 0) for receipt in kit.receipts())


@pytest.mark.workflow
@pytest.mark.parametrize("shuffle", ["ranges", "global"])
def test_one_row_group_larger_than_the_memory_with_uneven_rows(shuffle):
    lengths = np.where(np.arange(30_000) % 1000 == 999, 1_000_000, 1000)
    values = pa.array(np.arange(lengths.sum()) % 1000)
    kit.write("a.parquet", {"id": range(30_000), "x": pa.ListArray.from_arrays(np.append(0, lengths.cumsum()), values)})
    assert values.nbytes > LIMIT
    bounded({"a": "a.parquet"}, shards={"count": 15}, shuffle=shuffle)
    assert "OK: all 30,000 rows" in kit.command("shardmix", "verify", "out", "--deep").stdout


@pytest.mark.parametrize("shuffle", ["ranges", "global"])
def test_strings_that_are_far_larger_than_their_footer_says(shuffle):
    text = pa.DictionaryArray.from_arrays(
        pa.array(np.arange(50_000, dtype=np.int32) % 9), [str(n) * 10_000 for n in range(9)]
    )
    kit.write("a.parquet", {"id": range(50_000), "text": text}, store_schema=False)
    assert Path("a.parquet").stat().st_size < 10**6
    assert bounded({"a": "a.parquet"}, shuffle=shuffle) > LIMIT
    assert kit.published().contents() == kit.run({"a": "a.parquet"}, output="roomy", shuffle=shuffle).contents()


def test_a_row_that_cannot_fit_stops_the_job_with_advice():
    kit.write(
        "a.parquet",
        {"text": pa.DictionaryArray.from_arrays([0], ["x" * 50_000_000])},
        store_schema=False,
        compression="zstd",
    )
    config = kit.config_file(
        {"a": "a.parquet"}, execution={"memory": LIMIT}, derive={"more": f"replace(text, 'x', '{'x' * 20}')"}
    )
    assert "stopped short of its memory limit" in kit.command("shardmix", "run", config, code=1).stderr
    assert not Path("out/current").exists()


def test_a_shard_of_tiny_rows_whose_order_alone_would_pass_the_memory():
    kit.write("a.parquet", {"x": np.repeat(np.arange(100, dtype=np.int8), 120_000)})
    assert budget.usable(LIMIT) < 12_000_000 * budget.ORDER_BYTES
    assert bounded({"a": "a.parquet"}) > 0
    assert kit.published().contents() == kit.run({"a": "a.parquet"}, output="roomy").contents()


def test_a_small_machine_runs_fewer_jobs():
    assert JobSizing(Site(cores=64, memory=7 * 10**9), 2 * 10**9).parallel_jobs == 3
    log = kit.snakemake("--configfile", kit.config_file(kit.numbered({"a": [5]}), execution={"memory": LIMIT})).stderr
    assert "mem_mb: 400," in log
    assert int(re.search(r"Provided resources: mem_mb=\D*(\d+)", log)[1]) < of_machine() / 10**6


def test_the_gauge_counts_kept_pages_as_free_and_gives_them_back_near_the_limit():
    Path("probe.py").write_text("""
import numpy as np
from shardmix.memory.gauge import Gauge, resident
gauge = Gauge(500_000_000, 1)
held = np.ones(300_000_000, np.uint8)
print(gauge.fits(250_000_000))
del held
print(resident() > 300_000_000, gauge.fits(250_000_000))
np.ones(450_000_000, np.uint8)
gauge.trim_near_limit()
print(resident() < 200_000_000)
""")
    variables = os.environ | dict([allocator.TUNABLES.split("=", 1)])
    assert kit.command("python", "probe.py", env=variables).stdout.split() == ["False", "True", "True", "True"]
