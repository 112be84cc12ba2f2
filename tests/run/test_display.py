"""The lines that show a run's progress in a log."""

import kit


def test_scans_are_not_counted_as_files():
    kit.write("data/a.parquet", {"id": range(20)})
    groups = {"low": {"files": "data", "where": "id < 5"}, "high": {"files": "data", "where": "id >= 5"}}
    log = kit.command("shardmix", "run", kit.config_file(groups)).stderr
    assert "scan: 3 of 3 parts" in log  # The one file is scanned for each group, and then checked for overlaps.
