"""Kills and damaged work files at seeded moments, and a full disk. `make faults` runs 1,000 rounds.

After each fault `current` must be whole or absent, and the same config must give the bytes of an undisturbed run.
"""

import contextlib
import functools
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

import kit
from shardmix.model import versions
from shardmix.run import demo
from shardmix.stages.verify import checksums
from shardmix.storage import locks
from shardmix.storage.workspace import Workspace
from system.faults import moments, rounds, scenarios
from system.faults.moments import Fault
from system.faults.processes import ForkServer, Request
from system.faults.rounds import DAMAGE_AFTER_KILL, DAMAGE_IN_RUN, KILL, Round
from system.faults.scenarios import Scenario

ROUNDS = int(os.environ.get("FAULT_ROUNDS", len(moments.PHASES)))  # The first rounds kill once in each phase.
IS_LONG = "FAULT_ROUNDS" in os.environ


@pytest.fixture(scope="module")
def server():
    with contextlib.closing(ForkServer()) as started:
        yield started


@pytest.fixture(scope="module")
def scenario_of(server, tmp_path_factory):
    @functools.cache
    def build(start, shuffle):
        return scenarios.build(server, tmp_path_factory.mktemp("scenario"), start, shuffle)

    return build


@pytest.mark.parametrize("number", range(ROUNDS))
def test_round(server, scenario_of, number, record_property):
    drawn = rounds.draw(number)
    play(server, scenario_of(drawn.start, drawn.shuffle), drawn)
    for line in tallies(drawn):
        record_property("tally", line)


@pytest.mark.parametrize(
    ("phase", "position", "victim"), [("deal", 0.9, "run"), ("gather", 0.3, "job"), ("gather", 0.7, "run")]
)
def test_a_kill_while_bands_are_dealt(server, scenario_of, phase, position, victim):
    """Twelve shards in piles of two bands take three further passes. The run that recovers would choose other bands."""
    drawn = Round(KILL, "first run", scenarios.IN_BANDS, phase, position, victim, None, victim == "job", False)
    play(server, scenario_of(drawn.start, drawn.shuffle), drawn)


def play(server: ForkServer, scenario: Scenario, drawn: Round) -> None:
    print(drawn)
    with disturbed_run(server, scenario, drawn) as code:
        check_ending(scenario, drawn, code)
        if drawn.form == DAMAGE_AFTER_KILL:
            damaged = drawn.damage.apply(Path("out"))
            print("Damaged:", damaged)
            assert damaged
        finished = finished_shards() if drawn.form == KILL and drawn.victim != "head" else {}
        if drawn.recovers_by_command:
            kit.command("shardmix", "run", "my.yaml")
        else:
            scenarios.run_in_process()
        assert current_shards() == scenario.expected
        assert all(finished.get(key, written) == written for key, written in finished_shards().items())


@contextlib.contextmanager
def disturbed_run(server: ForkServer, scenario: Scenario, drawn: Round) -> Iterator[int]:
    """Start a run that meets the round's fault, and give its exit code, with its folder as the working directory.

    The count of a phase's events can differ a little between runs. A run that misses its moment is no round, and is
    repeated with an earlier one.
    """
    moment = 1 + int(drawn.position * scenario.events[drawn.phase])
    while moment:
        folder = Path(f"moment-{moment}").absolute()
        scenario.copy_to(folder)
        fault = Fault(drawn.phase, moment, drawn.victim, drawn.damage if drawn.form == DAMAGE_IN_RUN else None)
        with server.run(Request(folder, fault, drawn.snakemake)) as code, contextlib.chdir(folder):
            print(Path("head.log").read_text())
            if moments.was_hit(folder):
                yield code
                return
        moment //= 2
    pytest.fail("The fault never landed.")


def check_ending(scenario: Scenario, drawn: Round, code: int) -> None:
    """A run that is not killed itself either succeeds or says why not. `current` is the old version or the new."""
    said = Path("head.log").read_text()
    assert "Traceback" not in said
    assert "unexpected" not in said
    if drawn.victim in ("run", "head"):
        assert code == -signal.SIGKILL
    else:
        assert code == 0 or (code == 1 and "Error: " in said)
    if code == 0 or drawn.phase == moments.AFTER:
        assert current_shards() == scenario.expected
    elif not Path("out/.work").exists():  # The run was killed before it wrote anything.
        assert current_shards() is scenario.older is None
    elif "head" in (drawn.victim, drawn.phase) or drawn.form == DAMAGE_IN_RUN:
        # Here a run may fail and still publish, and the head's last work comes after that. A job that outlives its
        # head can publish at any time, hence the lock.
        with locks.exclusive(Workspace(Path("out"))):
            assert current_shards() in (scenario.older, scenario.expected)
    else:
        assert current_shards() == scenario.older


def current_shards() -> dict[str, bytes] | None:
    """The shards and the export of `current`, which must be whole, or None if there is no such link."""
    if not os.path.lexists("out/current"):
        return None
    assert versions.resolve("out").is_whole()
    checksums.check(versions.resolve("out"))
    return scenarios.contents(kit.published())


def finished_shards() -> dict[str, int]:
    """When each shard or export that has a receipt was written."""
    stored = [path for path in Path("out/.work/store").glob("[!.]*") if path.suffix in (".parquet", ".h5")]
    return {path.stem: path.stat().st_mtime_ns for path in stored if path.with_suffix(".json").exists()}


def tallies(drawn: Round) -> list[str]:
    """The lines of the final report that a round counts for, once its fault has landed and it has passed."""
    lines = ["rounds", f"rounds on: {drawn.start}", f"rounds with: {drawn.form}"]
    if drawn.snakemake:
        lines.append("rounds through Snakemake")
    if drawn.recovers_by_command:
        lines.append("rounds recovered by the command")
    if drawn.victim:
        lines += [f"kills in: {drawn.phase}", f"kills of: {drawn.victim}"]
    if drawn.damage:
        lines += [f"damage to: {drawn.damage.kind}", f"damage by: {drawn.damage.way}"]
    return lines


FILLING = """
mount -t tmpfs -o size=120m tmpfs disk
"$0" run my.yaml 2>log &
until ls disk/out/.work/runs/*/$1/*.steps >/dev/null 2>&1 || ! kill -0 $!; do sleep 0.01; done
cat /dev/zero >disk/filler
wait $!; echo $? >code
ls disk/out >listing
cp -a disk/out out
"""


@pytest.mark.parametrize(("shuffle", "rule"), [("ranges", "mix"), ("global", "deal")][: 2 if IS_LONG else 1])
def test_full_disk(shuffle, rule):
    private = ["unshare", "--mount", "--map-root-user"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"], check=False).returncode:
        pytest.skip("a small private disk needs mount namespaces")
    demo.write_missing(Path("jets"), 1500, {"QCD": 4, "Res2P": 2})
    groups = {name: f"jets/{name}_*" for name in ("QCD", "Res2P")}
    settings = {"shuffle": shuffle, "shards": {"count": 12}, "execution": {"nodes": 2}}
    Path("disk").mkdir()
    kit.config_file(groups, output="disk/out", **settings)
    kit.command(*private, "bash", "-c", FILLING, kit.BIN / "shardmix", rule)
    assert Path("code").read_text() == "1\n"
    assert "Traceback" not in Path("log").read_text()
    assert "No space is left" in Path("log").read_text()
    assert "current" not in Path("listing").read_text()
    assert kit.run(groups, **settings).contents() == kit.run(groups, output="calm", **settings).contents()
