import gc
import os
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings

from shardmix.report.files import SKIP_PLOTS

# Drawing would slow down each of the thousands of versions that the tests publish. Real jobs inherit the variable.
os.environ[SKIP_PLOTS] = "1"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("EXAMPLES", 60)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # The collector need not go through all modules and tests again and again.


@pytest.fixture(autouse=True, scope="session")
def _without_waiting_for_the_disk():
    """Only a power cut could show whether a file was synced. Real commands and their jobs still sync."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", os.fstat)  # This still refuses a closed file.
        yield


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _plots_where_they_matter(request, monkeypatch):
    if any(request.node.get_closest_marker(name) for name in ("plots", "install")):
        monkeypatch.delenv(SKIP_PLOTS)


@pytest.fixture
def bucket(tmp_path):
    import bucket_kit

    with bucket_kit.prefix(tmp_path) as place:
        yield place


def pytest_terminal_summary(terminalreporter):
    """Count the lines that passed tests have recorded as `tally`. That is how the fault harness says what it hit."""
    passed = terminalreporter.stats.get("passed", [])
    counts = Counter(line for report in passed for name, line in report.user_properties if name == "tally")
    if counts:
        terminalreporter.section("faults")
        for line, count in sorted(counts.items()):
            terminalreporter.line(f"{count:5} {line}")
