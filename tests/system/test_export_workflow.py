"""The rule `export` through real Snakemake, and the memory of its real jobs."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import atlas_kit
import kit

pytestmark = pytest.mark.workflow
MODULE = """
module shardmix:
    snakefile: {snakefile!r}
    config: {config!r}

use rule * from shardmix as shardmix_*

rule train:
    default_target: True
    input: rules.shardmix_all.input
    output: "seen.txt"
    shell: "ls $(dirname {{input:q}})/hdf5/train > {{output:q}}"
"""


def test_a_dry_run_until_a_module_and_a_deep_check():
    atlas_kit.write("data/a.h5", 100)
    settings = atlas_kit.settings(shards={"count": 2}, shuffle="global")
    everything = {"groups": {"a": "data"}, "output": "out"} | settings
    config = kit.config_file(**everything)
    assert "export: write 2 shards as HDF5" in kit.snakemake("-n", "--configfile", config).stdout
    assert not Path("out").exists()
    assert "Stopped before the rule publish" in kit.command("shardmix", "run", config, "--until", "export").stdout
    assert len(list(Path("out/.work/store").glob("*.h5"))) == 2

    Path("Snakefile").write_text(MODULE.format(snakefile=str(kit.ROOT / "workflow/Snakefile"), config=everything))
    kit.command("snakemake", "-c", "2", "--forcerun", "shardmix_export")
    assert {receipt["rule"] for receipt in kit.receipts()} - {"digest"} == {"plan", "export", "publish"}
    assert Path("seen.txt").read_text().split() == ["shard-000000.h5", "shard-000001.h5"]
    in_process = kit.run({"a": "data"}, output="other", **settings)
    assert atlas_kit.export_bytes(kit.published()) == atlas_kit.export_bytes(in_process)
    assert "2 HDF5 files match the shards" in kit.command("shardmix", "verify", "out", "--deep").stdout


def test_padding_to_more_than_the_memory():
    rows = 100_000
    kit.write("data/f.parquet", {"x": pa.ListArray.from_arrays(np.arange(rows + 1), np.arange(rows, dtype=float))})
    export = {"hdf5": {"datasets": {"hits": {"columns": "x", "length": 400}}}}
    kit.command("shardmix", "run", kit.config_file({"a": "data"}, export=export, execution={"memory": "300MB"}))
    (job,) = [receipt for receipt in kit.receipts() if receipt["rule"] == "export"]
    assert job["peak"] < 250e6 < 350e6 < kit.published().manifest["hdf5"]["files"][0]["bytes"]
    shutil.rmtree("out")
