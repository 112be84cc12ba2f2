"""The plan file of one run: the jobs of its last stage. The checkpoint `plan` writes it, and the rules expand from it.

The `plan.json` of a version says which rows went into each of the iterations that are named here.
"""

from dataclasses import dataclass

from shardmix.model.jobs import Work

RUN_PLAN = "plan.json"  # in the run's folder


@dataclass(frozen=True)
class PlannedJob:
    rule: str
    number: int
    bytes: int  # its cost
    description: str
    iterations: list[int]  # those whose shards it writes


@dataclass(frozen=True)
class RunPlan:
    jobs: list[PlannedJob]


@dataclass
class PlanWork(Work):
    rule = "plan"
    plan: RunPlan

    def describe(self) -> str:
        return f"write the plan of {len(self.plan.jobs):,} job(s)"
