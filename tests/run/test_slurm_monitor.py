"""The monitor against stand-ins for squeue and scancel, and a clock of the test's. The cluster suite has real ones."""

import os
from pathlib import Path

import pytest

from shardmix.run import slurm_reasons
from shardmix.run.slurm_monitor import SlurmJob, SlurmMonitor, Verdict
from shardmix.run.slurm_reasons import Request
from shardmix.storage.workspace import Workspace
from shardmix.worker import failures
from shardmix.worker.failures import Failure

REQUEST = Request("mix", 10, 700, 1)
STEM = Path("run/mix/0")
LATENCY = 60
COMMANDS = {
    "squeue": 'echo "$* $SQUEUE_PARTITION" > asked; cat queue 2>/dev/null || { echo Unable to contact >&2; exit 1; }',
    "scancel": 'echo "$*" >> cancelled',
}


class Slurm:
    def __init__(self):
        self.now = 0
        self.monitor = SlurmMonitor(Path("run"), LATENCY, clock=lambda: self.now)

    def check(self, listed, after=0, job="7", clusters=None):
        """The verdict on a job that squeue lists with these fields. With "" it does not, and with None it fails."""
        self.now += after
        Path("queue").unlink(missing_ok=True)
        if listed is not None:
            Path("queue").write_text("CLUSTER: toy\n99|RUNNING|main|None\n" + (listed and f"{job}|{listed}\n"))
        return self.monitor.check("name", [SlurmJob(job, STEM, REQUEST, clusters)])[0]


@pytest.fixture
def slurm(monkeypatch):
    STEM.parent.mkdir(parents=True)
    Path("bin").mkdir()
    for name, script in COMMANDS.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{script}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")
    return Slurm()


def last_message():
    return str(failures.error_of([STEM], Workspace(Path("out"), None)))


def waiting():
    return Path("run/waiting.txt").read_text()


@pytest.mark.parametrize("state", ["BOOT_FAIL", "CANCELLED", "NODE_FAIL", "OUT_OF_MEMORY", "SPECIAL_EXIT", "TIMEOUT"])
def test_a_job_that_slurm_ended_fails_with_its_state(slurm, state):
    assert slurm.check(f"{state}|main|None") is Verdict.FAILED
    assert f"Slurm ended a mix job as {state}." in last_message()


def test_a_job_that_is_held_after_a_failed_launch_is_cancelled_and_retried(slurm):
    assert slurm.check("PENDING|main|launch failed requeued held") is Verdict.FAILED
    assert Path("cancelled").read_text() == "7\n"
    assert not slurm.monitor.has_given_up


def test_a_job_keeps_its_own_account_of_its_failure(slurm):
    Failure("Its own words.").save(STEM)
    assert slurm.check("TIMEOUT|main|None") is Verdict.FAILED
    assert last_message() == "Its own words."


def test_a_preempted_job_is_submitted_again_but_not_for_ever(slurm):
    verdicts = [slurm.check("PREEMPTED|main|None", job=str(number)) for number in range(21)]
    assert verdicts == [Verdict.SUBMIT_AGAIN] * 20 + [Verdict.FAILED]
    assert "preempted less often" in last_message()


def test_a_job_has_vanished_only_once_its_receipt_has_had_time_to_show(slurm):
    assert slurm.check("") is Verdict.ACTIVE
    assert slurm.check("", after=LATENCY) is Verdict.ACTIVE
    assert slurm.check("", after=1) is Verdict.SUBMIT_AGAIN
    assert not Path("cancelled").exists()  # Its id may be another job's by now.
    assert [slurm.check("", after=100, job="8") for _ in range(2)] == [Verdict.ACTIVE, Verdict.FAILED]
    assert "vanished" in last_message()


def test_a_job_that_slurm_has_forgotten_is_done_if_it_left_a_receipt(slurm):
    STEM.with_suffix(".json").touch()
    assert slurm.check("") is Verdict.SUCCEEDED


def test_a_job_that_is_listed_again_has_not_vanished(slurm):
    assert {slurm.check(listed, after=100) for listed in ("", "RUNNING|main|None") * 2} == {Verdict.ACTIVE}


def test_a_failing_squeue_is_a_wait_and_loses_no_job(slurm):
    assert {slurm.check(None, after=3600) for _ in range(4)} == {Verdict.ACTIVE}
    assert waiting() == "Waiting for Slurm for 3.0 h: squeue failed: Unable to contact\n"
    assert slurm.check("COMPLETED|main|None") is Verdict.SUCCEEDED
    assert not Path("run/waiting.txt").exists()


def test_squeue_is_asked_so_that_it_hides_no_job(slurm, monkeypatch):
    monkeypatch.setenv("SQUEUE_PARTITION", "another")
    slurm.check("RUNNING|main|None", clusters="far")
    asked = Path("asked").read_text().split()
    assert {"--all", "--array", "--states=all", "--clusters=far"} <= set(asked)
    assert "another" not in asked


@pytest.mark.parametrize(
    ("reason", "way_out"),
    [
        ("PartitionTimeLimit", "--set-resources mix:runtime="),
        ("QOSMaxWallDurationPerJobLimit", "--set-resources mix:runtime="),
        ("QOSMaxMemoryPerJob", "lower execution.memory"),
        ("AssocMaxCpuPerJobLimit", "lower execution.threads"),
        ("AccountNotAllowed", "Set slurm_account"),
        ("BadConstraints", "other resources"),
    ],
)
def test_a_job_that_can_never_start_ends_the_run(slurm, reason, way_out):
    assert slurm.check(f"PENDING|short|{reason}") is Verdict.ACTIVE
    assert slurm.check(f"PENDING|short|{reason}", after=1) is Verdict.FAILED
    assert slurm.monitor.has_given_up
    assert Path("cancelled").read_text() == "7\n"
    assert f"Slurm's reason is {reason}" in last_message()
    assert way_out in last_message()


@pytest.mark.parametrize(
    "listed",
    [
        "PENDING|main|Priority",
        "PENDING|main|QOSMaxJobsPerUserLimit",
        "PENDING|main|AssocGrpCpuLimit",
        "PENDING|main|PartitionDown",
        "PENDING|main|JobHeldAdmin",
        "PENDING|main|ReqNodeNotAvail, Reserved for maintenance",
        "PENDING|short,main|PartitionTimeLimit",
        "A_NEW_STATE|main|Whatever",
    ],
)
def test_a_job_that_may_still_start_is_awaited_with_its_reason(slurm, listed):
    assert {slurm.check(listed, after=86400) for _ in range(3)} == {Verdict.ACTIVE}
    state, _, reason = listed.split("|")
    assert waiting() == f"Waiting for Slurm for 48.0 h: 1 job {state.lower()} ({reason})\n"


def test_an_invalid_account_gets_time_to_be_looked_up(slurm):
    verdicts = [slurm.check("PENDING|main|InvalidAccount", after=400) for _ in range(3)]
    assert verdicts == [Verdict.ACTIVE, Verdict.ACTIVE, Verdict.FAILED]


def test_a_long_wait_is_printed_ever_less_often(slurm, capsys):
    printed_at = []
    for minute in range(125):
        slurm.check("PENDING|main|" + ("Priority", "Resources")[minute % 2], after=60)
        printed_at += [minute] * len(capsys.readouterr().err.splitlines())
    assert printed_at == [1, 3, 7, 15, 31, 61, 91, 121]
    slurm.check("RUNNING|main|None")
    assert not Path("run/waiting.txt").exists()


POLICY = (
    "sbatch: error: Batch job submission failed: Job violates accounting/QOS policy "
    "(job submit limit, user's size and/or time limits)"
)


@pytest.mark.parametrize(
    ("words", "way_out"),
    [
        (f"sbatch: error: QOSMaxSubmitJobPerUserLimit\n{POLICY}", "--jobs"),
        (f"sbatch: error: QOSMaxMemoryPerJob\n{POLICY}", "execution.memory"),
        (POLICY, "Check the partition, account, QOS"),
        ("sbatch: error: Invalid account or account/partition combination specified", "Set slurm_account"),
        ("sbatch: error: a site's own {rule}", "Check the partition, account, QOS"),
    ],
)
def test_a_refusal_is_quoted_whole_and_ends_the_run(slurm, words, way_out):
    slurm.monitor.refused(STEM, REQUEST, words)
    assert slurm.monitor.has_given_up
    assert all(line in last_message() for line in words.splitlines())
    assert way_out in last_message().splitlines()[-1]


def test_a_refused_retry_names_the_first_failure_too(slurm):
    slurm.check("TIMEOUT|main|None")
    slurm.monitor.refused(STEM, REQUEST, "Requested time limit is invalid")
    assert "time limit is invalid" in last_message()
    assert slurm_reasons.explain_end(REQUEST, "TIMEOUT") in last_message()


def test_a_controller_that_sbatch_could_not_reach_is_tried_again(slurm):
    slurm.monitor.refused(STEM, REQUEST, "sbatch: error: Unable to contact slurm controller (connect failure)")
    assert not slurm.monitor.has_given_up
    assert "Unable to contact" in last_message()


def test_a_job_that_failed_before_it_could_say_why(slurm):
    assert slurm.check("FAILED|main|JobLaunchFailure") is Verdict.FAILED
    assert "JobLaunchFailure, and left no log. Check that the nodes see the working directory" in last_message()
    STEM.with_suffix(".error").unlink()
    Path("7.log").write_text("starting\nslurmstepd: error: Exceeded job memory limit\n")
    slurm.monitor.check("name", [SlurmJob("7", STEM, REQUEST, log=Path("7.log"))])
    assert last_message().endswith("7.log ends:\n  starting\n  slurmstepd: error: Exceeded job memory limit")


def test_a_completed_job_without_a_receipt(slurm):
    slurm.check("COMPLETED|main|None")
    assert "Check that the nodes see the output" in slurm.monitor.complaint()
    STEM.with_suffix(".json").touch()
    assert slurm.monitor.complaint() is None
