"""Which of how many processes this one is: from the arguments of `load`, or for `rank="auto"` from its launcher.

A wrong answer loses or doubles rows with no sign of it. So variables that leave a doubt are refused.
"""

import operator
import os
import sys
from typing import Any, NamedTuple, SupportsIndex

from shardmix.errors import InputError


class Rank(NamedTuple):
    number: int
    world_size: int


class _Variables(NamedTuple):
    """The names of the environment variables in which a launcher gives the rank and the world size."""

    rank: str
    size: str


_TORCH = _Variables("RANK", "WORLD_SIZE")
_MPI = [
    _Variables("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    _Variables("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    _Variables("PMI_RANK", "PMI_SIZE"),
]
_SRUN = _Variables("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")
# These show that the process may be one of several, and do not say of how many.
_WITHOUT_SIZE = ("LOCAL_RANK", "PMIX_RANK", "PMI_ID", "PALS_RANKID")
# Slurm numbers the steps of a batch script and of salloc's shell from here on. Each is one process.
_FIRST_SPECIAL_STEP = 0xFFFFFFF0


def resolve(rank: int | str, world_size: int | None, comm: Any) -> Rank:
    """The rank that these arguments of `load` stand for. A communicator overrides the other two."""
    if comm is not None:
        return Rank(comm.Get_rank(), comm.Get_size())
    if rank == "auto":
        found = detect()
        if world_size not in (None, found.world_size):
            raise InputError(f"world_size is {world_size!r}, but rank='auto' finds {found.world_size}. Leave it out.")
        return found
    if not isinstance(rank, SupportsIndex):
        raise InputError(f"rank is {rank!r}, and should be a number or 'auto'.")
    size = 1 if world_size is None else world_size
    if not isinstance(size, SupportsIndex):
        raise InputError(f"world_size is {size!r}, and should be a whole number.")
    if not 0 <= rank < size:
        raise InputError(f"rank is {rank}, and should be from 0 to world_size - 1, which is {size - 1}.")
    return Rank(operator.index(rank), operator.index(size))


def detect() -> Rank:
    """The rank that the innermost launcher gave this process. With no sign of a launcher, it is the only one."""
    distributed = sys.modules.get("torch.distributed")  # There is no process group unless the user has imported it.
    if distributed and distributed.is_available() and distributed.is_initialized():
        return Rank(distributed.get_rank(), distributed.get_world_size())
    if _is_set("TORCHELASTIC_RUN_ID"):  # srun or mpirun may have started torchrun, and then count only the nodes.
        return _read(_TORCH)
    # Under mpirun, Slurm's variables are those of the batch script, or of mpirun's helper on each node.
    launchers = [each for each in _MPI if any(map(_is_set, each))] or ([_SRUN] if _is_task_of_srun() else [])
    found = {each: _read(each) for each in launchers}
    if _is_task_of_srun() and all(rank.world_size == 1 for rank in found.values()):  # Each task may start its own MPI.
        found[_SRUN] = _read(_SRUN)
    if any(map(_is_set, _TORCH)):  # A launcher of one process may have started a script that starts the ranks.
        found = {each: rank for each, rank in found.items() if rank.world_size > 1} | {_TORCH: _read(_TORCH)}
    if len(set(found.values())) > 1:
        raise _doubt(f"{_shown(*(name for each in found for name in each))} contradict each other")
    rank = next(iter(found.values()), None)
    if rank is None:
        _refuse_signs_of_others()
    elif _TORCH not in found and os.environ.get("LOCAL_RANK", "0") != "0" and rank.world_size == 1:
        raise _doubt(f"{_shown('LOCAL_RANK')} comes with no world size")
    return rank or Rank(0, 1)


def _is_task_of_srun() -> bool:
    step = os.environ.get("SLURM_STEP_ID", "")
    is_special = step.startswith("-") or (step.isdecimal() and int(step) >= _FIRST_SPECIAL_STEP)
    # With --pty, the other tasks do not run what is typed into the terminal.
    is_shell = _is_set("SLURM_PTY_PORT") and os.environ.get(_SRUN.size) != "1"
    return _is_set(_SRUN.size) and not is_special and not is_shell


def _refuse_signs_of_others() -> None:
    """Refuse to be the only process where the environment suggests that there are, or should be, more."""
    if signs := list(filter(_is_set, _WITHOUT_SIZE)):
        raise _doubt(f"{_shown(*signs)} comes with no world size")
    if os.environ.get("SLURM_NTASKS", "1") != "1" or os.environ.get("SLURM_PROCID", "0") != "0":
        raise _doubt(
            f"Slurm has set {_shown('SLURM_NTASKS', 'SLURM_PROCID')}, but srun did not start this process as one of "
            "its tasks. Start it with srun, mpirun or torchrun"
        )


def _read(variables: _Variables) -> Rank:
    rank, size = (os.environ.get(name, "").strip() for name in variables)
    if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
        raise _doubt(f"{_shown(*variables)} are not a rank and a world size")
    return Rank(int(rank), int(size))


def _is_set(name: str) -> bool:
    return bool(os.environ.get(name))


def _shown(*names: str) -> str:
    return ", ".join(f"{name}={os.environ.get(name) or '(not set)'}" for name in names)


def _doubt(problem: str) -> InputError:
    return InputError(f"rank='auto' cannot tell the rank: {problem}. To settle it, give rank= and world_size=.")
