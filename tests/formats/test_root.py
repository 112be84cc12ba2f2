"""ROOT's trees and RNTuples: generated ones, and real ones against uproot."""

import errno
import warnings
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot

import kit
import shardmix
from array_kit import comparable, mixed, read_rows, source_at, warnings_of
from shardmix import formats
from shardmix.errors import InputError

both_kinds = pytest.mark.parametrize("make", ["mktree", "mkrntuple"])


def write(path, make, name="t", **columns):
    Path(path).parent.mkdir(exist_ok=True)
    arrays = {key: ak.Array(values) for key, values in columns.items()}
    with (uproot.update if Path(path).exists() else uproot.recreate)(path) as file:
        tree = getattr(file, make)(name, {key: values.type.content for key, values in arrays.items()})
        if all(map(len, arrays.values())):
            tree.extend(arrays)


def real(name):
    return str(kit.outside_file(f"scikit-hep-testdata/{name}.root"))


def by_uproot(tree):
    """The values of every branch or field that uproot reads, and the names of the others."""
    values, failed = [], []
    for branch in tree.itervalues() if tree.classname == "TTree" else tree.fields:
        if not isinstance(getattr(branch, "interpretation", None), uproot.AsGrouped):
            try:
                values.append(branch.array().to_list())
            except ValueError:
                failed.append(branch.name)
    return values, failed


@pytest.mark.parametrize(
    ("name", "tree", "some_columns"),
    [
        ("uproot-HZZ-objects", "events", ["jetp4", "MET"]),
        ("uproot-from-geant4", "Details", ["gdml"]),
        ("uproot-from-geant4", "HitStrips", ["Energy"]),
        ("uproot-issue-1221", "TrkAna/trkana", ["demtrkqual/result", "umptrkqual/result", "dem.status"]),
        ("uproot-issue513", "Delphes", ["Jet", "Jet.PT", "Jet.TrimmedP4[5]", "Particle.PT", "Particle.PT_2"]),
        ("Run2012BC_DoubleMuParked_Muons_1000evts_rntuple_v1-0-0-0", "Events", ["Muon_pt", "nMuon"]),
    ],
)
def test_real_files(name, tree, some_columns):
    with uproot.open(real(name)) as file:
        expected, failed = by_uproot(file[tree])
    result = mixed(real(name), tree=tree)
    with warnings.catch_warnings(action="ignore"):
        loaded = shardmix.load(real(name), read={"tree": tree}).to_dict(as_series=False)
    for columns in (result.table().to_pydict(), loaded):
        assert set(some_columns) <= set(columns)
        assert len(columns) == len(expected)
        for (column, found), values in zip(columns.items(), expected, strict=True):
            assert found == values or comparable(found) == comparable(values), column
    assert all(f"'{branch}'" in warnings_of(result) for branch in failed)
    assert ("left out" in warnings_of(result)) == bool(failed)


def test_delphes_flags():
    path = real("uproot-issue513")
    footer = source_at(path).footer
    assert "'Track.fBits'" in footer.warnings[1]
    assert "'Jet.fBits'" not in footer.warnings[1]
    assert footer.revision == 1
    result = mixed(path, {"columns": ["Track*", "Particle.fBits*"], "exclude_columns": ["*.fBits*"]})
    assert "Track.PT" in result.table().column_names
    assert not any("fBits" in name for name in result.table().column_names)


@pytest.fixture
def stubborn(monkeypatch):
    """uproot fails on the branches called `odd…`, from the entry in this list on."""
    first_failing = [0]
    array = uproot.TBranch.array

    def failing(branch, **options):
        if branch.name.startswith("odd") and options["entry_stop"] > first_failing[0]:
            raise NotImplementedError("memberwise serialization")
        return array(branch, **options)

    monkeypatch.setattr(uproot.TBranch, "array", failing)
    write("d/a.root", "mktree", odd1=[1, 2], x=[3, 4], odd2=[5, 6])
    return first_failing


def test_unreadable_branches_are_left_out_and_named(stubborn):
    with pytest.warns(UserWarning, match=r"a.root has branches .* left out: 'odd1', 'odd2'"):
        assert shardmix.load("d").to_dict(as_series=False) == {"x": [3, 4]}
    for settings in ({}, {"exclude_columns": ["odd1", "odd2"]}, {"columns": ["*"]}):
        assert mixed(settings=settings).table().to_pydict() == {"x": [3, 4]}
    message = kit.refusal({"a": "d"}, columns=["x", "odd1"], where="odd2 > 0")
    assert all(words in message for words in ("'odd1' in", "'odd2' in", "memberwise"))


def test_a_branch_that_fails_later_is_named(stubborn):
    stubborn[0] = 1
    message = kit.refusal({"a": "d"})
    assert "The branch 'odd1' of" in message
    assert "exclude_columns" in message
    assert mixed(settings={"exclude_columns": ["odd*"]}).column("x") == [3, 4]


def test_a_failing_disk_makes_no_branch_unreadable(monkeypatch):
    write("d/a.root", "mktree", x=[1], y=[2])
    source = source_at("d")

    def failing(*arguments, **options):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(uproot.TBranch, "array", failing)
    for action in (formats.reader(source).describe, read_rows):
        with pytest.raises(OSError, match="Input/output error") as caught:
            action(source)
        assert caught.value.errno == errno.EIO


def test_a_damaged_basket_makes_a_bad_file():
    write("d/a.root", "mktree", x=np.arange(5000), y=np.arange(5000))
    with uproot.open("d/a.root") as file:
        place = int(file["t/y"].member("fBasketSeek")[0]) + 200
    with open("d/a.root", "r+b") as file:
        file.seek(place)
        file.write(b"junk" * 20)
    assert "a.root cannot be read as root" in kit.refusal({"a": "d"})


def test_branches_that_share_a_name():
    write("d/a.root", "mktree", x=[1], y=[2], x_2=[3])
    Path("d/a.root").write_bytes(Path("d/a.root").read_bytes().replace(b"\x01y", b"\x01x"))
    source = source_at("d")
    assert read_rows(source).to_pydict() == {"x": [1], "x_3": [2], "x_2": [3]}
    assert source.footer.revision == 1


@both_kinds
def test_a_file_without_the_named_tree_is_a_bad_file(make):
    write("d/a.root", make, "folder/events", x=[1, 2])
    write("d/b.root", make, "other", x=[3])
    write("d/c.root", make, "folder/events", x=np.zeros(0, "i8"))
    assert "b.root has no tree 'folder/events'" in kit.refusal({"a": {"files": "d", "read": {"tree": "folder/events"}}})
    result = mixed(settings={"on_bad_file": "skip"}, tree="folder/events")
    assert result.column("x") == [1, 2]
    assert [file["name"] for file in result.manifest["skipped"]] == ["b.root"]
    assert shardmix.load("d/c.root").schema == shardmix.load("d/a.root").schema


def test_the_last_cycle_is_read_unless_another_is_named():
    with uproot.recreate("a.root") as file:
        for cycle in (1, 2):
            file.mktree("t", {"x": "int64"}).extend({"x": np.array([cycle])})
    assert read_rows(source_at("a.root"))["x"].to_pylist() == [2]
    assert read_rows(source_at("a.root", tree="t;1"))["x"].to_pylist() == [1]
    assert source_at("a.root").footer.revision == 0


def test_an_rntuple_beside_a_tree():
    write("a.root", "mktree", "old", x=[1])
    write("a.root", "mkrntuple", "new", x=[2])
    with pytest.warns(UserWarning, match="left out: 'new'"):
        assert shardmix.load("a.root")["x"].to_list() == [1]
    assert shardmix.load("a.root", read={"tree": "new"})["x"].to_list() == [2]
    write("a.root", "mktree", "older", x=[3])
    with pytest.raises(InputError, match=r"old, older, new. Name one of them with read.tree"):
        shardmix.load("a.root")


def test_rntuples_mix_with_trees():
    hits = [[float(number)] * (number % 3) for number in range(1, 41)]
    write("tree/a.root", "mktree", id=np.arange(20), hits=hits[:20])
    write("ntuple/a.root", "mkrntuple", id=np.arange(20, 40), hits=hits[20:])
    groups = {"tree": "tree", "ntuple": "ntuple"}
    result = kit.checked(groups, schema="common", where="id % 4 > 0", shuffle="global", shards={"count": 3})
    assert sorted(zip(result.column(), result.column("hits"), strict=True)) == [
        (n, hits[n]) for n in range(40) if n % 4
    ]


def test_an_rntuple_field_that_parquet_cannot_store_is_named():
    write("a.root", "mkrntuple", x=[1, 2], either=[1, "one"])
    with pytest.warns(UserWarning, match="left out: 'either'"):
        assert shardmix.load("a.root").to_dict(as_series=False) == {"x": [1, 2]}


def test_an_rntuple_is_read_by_cluster():
    """With its first cluster destroyed, the rows of the second are still there."""
    with uproot.recreate("a.root") as file:
        ntuple = file.mkrntuple("t", {"x": "int64"})
        for start in (0, 1000):
            ntuple.extend({"x": np.arange(start, start + 1000)})
    with uproot.open("a.root") as file:
        page = file["t"].page_link_list[0][0].pages[0].locator
    with open("a.root", "r+b") as file:
        file.seek(page.offset)
        file.write(bytes(page.num_bytes))
    source = source_at("a.root")
    assert (source.footer.chunk_rows, list(source.footer.memory)) == ([1000, 1000], [16000])
    assert read_rows(source, 1500, 1503)["x"].to_pylist() == [1500, 1501, 1502]
    with pytest.raises(InputError, match="The branch 'x'"):
        read_rows(source, 0, 1)
