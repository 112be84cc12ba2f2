"""Which fault each round has. A round's number is its seed, so one that fails can be run again alone."""

import random
from dataclasses import dataclass

from system.faults.damage import PATTERNS, WAYS, Damage
from system.faults.moments import AFTER, BEFORE, BETWEEN, HEAD, PHASES, VICTIMS
from system.faults.scenarios import IN_BANDS, IN_MEMORY, STARTS

KILL, DAMAGE_AFTER_KILL, DAMAGE_IN_RUN = "kill", "damage after a kill", "damage during a run"

# The phases in which a run has files of each kind, most of which it has yet to read.
_PHASES_WITH = {
    "converted file": ("scan", "plan", "mix", "deal"),
    "scan result": ("keys", "plan", "mix", "deal"),
    "checksum cache": ("gather", BEFORE),
    "pile": ("gather",),
    "stored shard": ("export", BEFORE),
    "stored export": (BEFORE,),
    "receipt": ("export", BEFORE, BETWEEN),
    "state": ("plan", BEFORE, BETWEEN, AFTER),
    "run file": ("scan", "plan", "mix", "gather", "export", BEFORE),
}
_SHUFFLES_WITH = {"mix": ["ranges", IN_MEMORY], "deal": ["global", IN_BANDS], "gather": ["global", IN_BANDS]}

# The rounds go through this list again and again: kills in every phase twice, and each kind of damage in both forms.
_CYCLE = [
    *((KILL, phase) for phase in PHASES),
    *((DAMAGE_AFTER_KILL, kind) for kind in PATTERNS),
    *((KILL, phase) for phase in PHASES),
    *((DAMAGE_IN_RUN, kind) for kind in PATTERNS),
]


@dataclass(frozen=True)
class Round:
    form: str
    start: str
    shuffle: str
    phase: str
    position: float  # of the moment in its phase, from 0 to 1
    victim: str | None
    damage: Damage | None
    snakemake: bool  # whether the run that meets the fault goes through Snakemake
    recovers_by_command: bool


def draw(number: int) -> Round:
    rng = random.Random(number)
    form, subject = _CYCLE[number % len(_CYCLE)]
    if form == KILL:
        phase, victim, damage = subject, rng.choice(["run", "head"] if subject == HEAD else VICTIMS), None
    else:
        phase, victim = rng.choice(_PHASES_WITH[subject]), "run" if form == DAMAGE_AFTER_KILL else None
        damage = Damage(subject, rng.choice(WAYS), seed=number)
    # Once the publish job has checked a shard, damage to it is damage to the version, which only `verify` finds.
    is_before_check = form == DAMAGE_IN_RUN and subject in ("stored shard", "stored export")
    return Round(
        form=form,
        start=rng.choice(STARTS),
        shuffle=rng.choice(_SHUFFLES_WITH.get(phase, ["ranges", "global"])),
        phase=phase,
        position=0 if is_before_check else rng.random(),
        victim=victim,
        damage=damage,
        snakemake=number % 3 == 0,
        recovers_by_command=number % 25 == 24,
    )
