"""Which files a pattern takes, and what it says about the others. Python's `glob` is the oracle for wildcards."""

import glob
import os
import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from shardmix.stages.catalog.discovery.left_out import LeftOut
from shardmix.stages.catalog.discovery.patterns import Pattern

FOLDERS = st.lists(st.sampled_from(["a", "b=1", ".h", "_t", "ab"]), max_size=3)
FILES = st.sampled_from(["a.csv", "b.pq", ".c.pq", "_SUCCESS", "_d.csv", "e.txt"])
STEPS = st.lists(st.sampled_from(["*", "**", "a", "a*", "?=1", "[ab]*", "*.pq", "*.csv"]), min_size=1, max_size=3)


def touch(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def taken(text, kind=None):
    left_out = LeftOut()
    paths = list(Pattern.parse(text).files(kind, left_out))
    return sorted({os.path.relpath(path) for path in paths}), left_out.warnings(paths)


@given(st.lists(st.tuples(FOLDERS, FILES), min_size=4, max_size=12), STEPS)
def test_wildcards_match_what_glob_matches(tree, steps):
    root = os.path.relpath(tempfile.mkdtemp(dir="."))
    touch(*(os.path.join(root, *folders, name) for folders, name in tree))
    os.symlink("a", f"{root}/link")
    expected = set()
    for match in glob.glob("/".join([root, *steps]), recursive=True):
        inside = glob.glob(f"{match}/**/*.csv", recursive=True) + glob.glob(f"{match}/**/*.pq", recursive=True)
        expected.update(inside if os.path.isdir(match) else [match] if os.path.lexists(match) else [])
    expected = {os.path.realpath(path) for path in expected if not {"_t", "_SUCCESS"} & set(path.split("/"))}
    assert set(map(os.path.realpath, taken("/".join([root, *steps]))[0])) == expected


def test_a_loop_of_links_ends():
    touch("d/a.csv")
    os.symlink(".", "d/again")
    os.symlink("self", "d/self")
    assert taken("d")[0] == ["d/a.csv"]
    assert set(map(os.path.realpath, taken("d/**/*.csv")[0])) == {os.path.realpath("d/a.csv")}


def test_json_beside_other_data_is_taken_only_when_asked_for():
    touch("d/a/x.jsonl", "d/a/meta.json", "d/b/y.json.gz", "d/_notes.json")
    for text, kind in [("d", None), ("d", "jsonl"), ("d/*", None), ("d/*/*", None), ("d/**", None)]:
        paths, warnings = taken(text, kind)
        assert paths == ["d/a/x.jsonl"]
        assert ["meta.json" in warnings[0], "y.json.gz" in warnings[1], len(warnings)] == [True, True, 2]
    assert taken("d/b") == taken("d/b/*") == taken("d/**/*.json.gz") == (["d/b/y.json.gz"], [])
    assert taken("d/a/*.json*")[0] == taken("d/a/*", "jsonl")[0] == ["d/a/meta.json", "d/a/x.jsonl"]


def test_left_out_files_are_named_briefly_and_markers_are_not():
    touch("d/a.csv", "d/b.npy", "d/_SUCCESS", "d/.hidden", "d/a.csv.crc", "d/_temporary/c.csv", "d/_day=1/c.csv")
    touch(*(f"d/{number}.txt" for number in range(5)))
    paths, (unknown, partition, other) = taken("d", "csv")
    assert paths == ["d/a.csv"]
    assert all(words in unknown for words in ("5 file(s) of no known format", "0.txt", "and 2 more"))
    assert all(words in other for words in ("another format", "b.npy"))
    assert "d/_day=1" in partition
    assert taken("d/_day=1") == (["d/_day=1/c.csv"], [])
    assert taken("d/*.txt", "csv")[1] == []


def test_format_names_the_files_of_a_folder_that_has_none_of_its_extension():
    touch("d/a.txt", "d/b.json", "d/_SUCCESS")
    assert taken("d", "jsonl") == (["d/a.txt", "d/b.json"], [])
