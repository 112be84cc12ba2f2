"""A version with an export holds each row twice, and may be the source of another run."""

import kit


def test_a_version_gives_its_rows_once():
    kit.write("data/f.parquet", {"id": range(50)})
    kit.run({"a": "data"}, export={"hdf5": {"datasets": {"rows": {"columns": "id"}}}})
    whole = kit.run({"a": "out/current"}, output="whole")
    assert sorted(whole.column()) == list(range(50))
    assert "leaves out 1 file(s)" in whole.summary
    exported = kit.run({"a": "out/current/hdf5/train"}, output="exported")
    assert sorted(exported.column()) == list(range(50))
