"""How `shardmix.load` finds its rank, and how ranks work together under real launchers."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import kit
import shardmix

SBATCH = "SLURM_NTASKS=4 SLURM_PROCID=0"
SRUN = "SLURM_NTASKS=4 SLURM_PROCID=1 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=4"
ONE_TASK = f"{SBATCH} SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1"
OPEN_MPI = "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3"


@pytest.fixture
def launched(monkeypatch):
    """Gives what `load(rank="auto")` takes of the numbers 0 to 11, under these variables and no launcher's others."""
    np.save("a.npy", np.arange(12))
    for name in list(os.environ):
        if name.startswith(("SLURM_", "OMPI_COMM", "PMI", "TORCHELASTIC", "RANK", "LOCAL_RANK", "WORLD_SIZE")):
            monkeypatch.delenv(name)

    def load(variables, **options):
        for pair in variables.split():
            monkeypatch.setenv(*pair.split("="))
        return shardmix.load("a.npy", **{"rank": "auto"} | options, as_numpy=True).tolist()

    return load


@pytest.mark.parametrize(
    ("variables", "rank", "size"),
    [
        ("", 0, 1),
        ("RANK=1 WORLD_SIZE=2", 1, 2),
        ("PMI_RANK=1 PMI_SIZE=3", 1, 3),
        ("SLURM_NTASKS=1 SLURM_PROCID=0", 0, 1),
        (SRUN, 1, 4),
        (ONE_TASK, 0, 1),
        (f"{SRUN} PMIX_RANK=1 RANK=1 WORLD_SIZE=4", 1, 4),
        (f"{SRUN} TORCHELASTIC_RUN_ID=none RANK=5 WORLD_SIZE=12", 5, 12),
        (f"{ONE_TASK} RANK=1 WORLD_SIZE=2", 1, 2),
        (f"{SBATCH} {OPEN_MPI}", 2, 3),
        (f"{SRUN} {OPEN_MPI}", 2, 3),
    ],
)
def test_the_innermost_launcher_gives_the_rank(launched, variables, rank, size):
    assert launched(variables) == np.split(np.arange(12), size)[rank].tolist()


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        (SBATCH, "srun did not start"),
        (f"{SBATCH} SLURM_STEP_ID=4294967290 SLURM_STEP_NUM_TASKS=4", "srun did not start"),
        (f"{SRUN} SLURM_PTY_PORT=1", "srun did not start"),
        ("RANK=1", r"WORLD_SIZE=\(not set\)"),
        ("WORLD_SIZE=2", r"RANK=\(not set\)"),
        ("RANK=2 WORLD_SIZE=2", "not a rank"),
        ("RANK=-1 WORLD_SIZE=2", "not a rank"),
        ("LOCAL_RANK=1", "no world size"),
        (f"{ONE_TASK} LOCAL_RANK=1", "no world size"),
        ("PMIX_RANK=0", "no world size"),
        (f"{SRUN} RANK=0 WORLD_SIZE=1", "contradict"),
        (f"{SRUN} PMI_RANK=0 PMI_SIZE=1", "contradict"),
        (f"{OPEN_MPI} PMI_RANK=0 PMI_SIZE=3", "contradict"),
    ],
)
def test_doubtful_variables_are_refused(launched, variables, message):
    with pytest.raises(shardmix.ShardmixError, match=message):
        launched(variables)


def test_arguments_beside_the_variables(launched):
    assert launched(SRUN, world_size=4) == [3, 4, 5]
    assert len(launched(SRUN, rank=0)) == 12
    with pytest.raises(shardmix.ShardmixError, match="finds 4"):
        launched(SRUN, world_size=2)
    with pytest.raises(shardmix.ShardmixError, match="a number or 'auto'"):
        launched(SRUN, rank="1")


UNDER_MPI = """
import json, sys, numpy, shardmix
from mpi4py import MPI
comm = MPI.COMM_WORLD

def error(source, **options):
    try:
        shardmix.load(source, comm=comm, **options)
    except shardmix.ShardmixError as error:
        return str(error)

seen = {
    "array": shardmix.load("d", comm=comm, as_numpy=True).tolist(),
    "auto": shardmix.load("d", rank="auto", as_numpy=True).tolist(),
    "samples": shardmix.load("d/f{3..69}.npy", comm=comm, stack=True, provenance=True, balance="files").rows(),
    "text": shardmix.load("t", comm=comm)["x"].to_list(),
    "images": shardmix.load("i/[01].png", comm=comm, as_numpy=True).tolist(),
    "torch": "torch" in sys.modules,
    "errors": {
        "read.header": error("bad"),
        "2.png is 3 x 1": error("i", as_numpy=True),
        "too large for a float": error("nulls.parquet", as_numpy=True),
        "balance is 'odd'": error("d", balance="odd" if comm.rank == 1 else "rows"),
        "Ranks 0 and 2 differ in source": error("t" if comm.rank == 2 else "d"),
        "dtype is 'odd'": error("d", as_numpy=True, dtype="odd" if comm.rank == 1 else None),
        "Rank 1 failed with ValueError": error("d", axis=numpy.zeros(2) if comm.rank == 1 else 0),
    },
}
seen = comm.gather(seen)
if comm.rank == 0:
    print(json.dumps(seen))
"""


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI")
def test_under_mpirun():
    for folder in ("d", "t", "bad", "i"):
        Path(folder).mkdir()
    whole = np.arange(200).reshape(100, 2)
    for index, part in enumerate(np.split(whole, [5, 5, *range(6, 75)])):
        np.save(f"d/f{index}.npy", part)
    texts = {"t/0.csv": "x\n1\n2\n", "t/1.csv": "x\n2.5\n", "bad/0.csv": "x\n1\n", "bad/1.csv": "1,2\n"}
    for name, text in texts.items():
        Path(name).write_text(text)
    for index, width in enumerate([1, 1, 3]):
        Image.new("L", (width, 1), index).save(f"i/{index}.png")
    kit.write("nulls.parquet", {"x": [1, 2, 3, 4, None, 2**60 + 1]})  # Only the last rank meets the fault.
    local = [
        "--oversubscribe",
        "--allow-run-as-root",
        "--mca",
        "btl",
        "self,vader",
        "--mca",
        "oob_tcp_if_include",
        "lo",
    ]
    done = kit.command("mpirun", *local, "-n", 3, sys.executable, "-c", UNDER_MPI, env=dict(os.environ))
    ranks = json.loads(done.stdout)
    assert [row for seen in ranks for row in seen["array"]] == whole.tolist()
    samples = [[whole[index + 3 : index + 4].tolist(), f"f{index}.npy", 0] for index in range(3, 70)]
    assert sorted(row for seen in ranks for row in seen["samples"]) == samples
    assert [seen["text"] for seen in ranks] == [[1], [2], [2.5]]
    assert [seen["images"] for seen in ranks] == [[], [[[0]]], [[[1]]]]
    for seen in ranks:
        assert seen["auto"] == seen["array"]
        assert not seen["torch"]
        assert seen["errors"] == ranks[0]["errors"]
    for expected, message in ranks[0]["errors"].items():
        assert expected in message


UNDER_TORCHRUN = """
import json, os, pathlib, shardmix, torch.distributed as distributed
from_variables = shardmix.load("a.npy", rank="auto", as_numpy=True).tolist()
rank = int(os.environ["RANK"])
# The group numbers the processes the other way round, which shows that it goes before the variables.
distributed.init_process_group("gloo", f"file://{os.getcwd()}/group", rank=1 - rank, world_size=2)
from_group = shardmix.load("a.npy", rank="auto", as_numpy=True).tolist()
pathlib.Path(f"{rank}.json").write_text(json.dumps([from_variables, from_group]))
distributed.barrier()
distributed.destroy_process_group()
"""


@pytest.mark.trainers
def test_under_torchrun_within_srun():
    np.save("a.npy", np.arange(4))
    Path("program.py").write_text(UNDER_TORCHRUN)
    variables = os.environ | dict(pair.split("=") for pair in SRUN.split()) | {"GLOO_SOCKET_IFNAME": "lo"}
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    kit.command(
        sys.executable, "-m", "torch.distributed.run", *local, "--nproc-per-node=2", "program.py", env=variables
    )
    seen = [json.loads(Path(f"{rank}.json").read_text()) for rank in range(2)]
    assert seen == [[[0, 1], [2, 3]], [[2, 3], [0, 1]]]
