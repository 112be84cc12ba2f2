"""The package as others get it: as a wheel, and in a conda environment. `make test-install` runs these."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

import kit

pytestmark = pytest.mark.install


def test_a_wheel_built_from_the_sdist():
    kit.command("python", "-m", "build", "--installer", "uv", "--outdir", "dist", kit.ROOT)
    kit.command("python", "-m", "venv", "--without-pip", "env")
    python = Path("env/bin/python").absolute()
    kit.command("uv", "pip", "install", "--python", python, "--no-deps", *Path("dist").glob("*.whl"))
    # The dependencies come from this environment. Its .pth files are not read, so the checkout stays out of sight.
    version = f"python{sys.version_info.major}.{sys.version_info.minor}"
    Path("env/lib", version, "site-packages/borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert "/env/lib/" in kit.command(str(python), "-c", "import shardmix; print(shardmix.__file__)").stdout
    shardmix = str(python.with_name("shardmix"))
    assert "8,400 rows in 8 shards" in kit.command(shardmix, "demo").stdout
    assert "OK: all" in kit.command(shardmix, "verify", "shardmix-demo/output", "--deep").stdout
    planned = kit.command(
        shardmix, "run", "shardmix-demo/config.yaml", "--config", "seed=1", "--profile", "cluster", "-n"
    )
    assert "mix: iterations 0-7" in planned.stdout
    section = (kit.ROOT / "config/README.md").read_text().partition("## Examples without a clone")[2]
    commands = section.partition("```sh")[2].partition("```")[0]
    kit.command("sh", "-ec", f'PATH="{python.parent}:$PATH"{commands}')
    for copy, folder in {"examples": "config/examples", "cluster-examples": "cluster"}.items():
        assert set(os.listdir(copy)) - {"__pycache__"} == set(os.listdir(kit.ROOT / folder)) - {"__pycache__"}


def test_jobs_in_the_conda_environment(tmp_path):
    if not shutil.which("conda"):
        pytest.skip("conda is not on the PATH")
    groups, settings = kit.numbered({"a": [50, 20]}), {"where": "x > 3", "shuffle": "global"}
    environment = os.environ | {"CONDA_CHANNELS": "conda-forge"}
    log = kit.snakemake("--configfile", kit.config_file(groups, **settings), "--sdm", "conda", env=environment).stderr
    assert "Activating conda environment" in log
    assert kit.published().contents() == kit.run(groups, output="plain", **settings).contents()
