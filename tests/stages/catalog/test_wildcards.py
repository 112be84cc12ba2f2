"""What wildcards match. Most cases are ones in which wcmatch, left to itself, would match something else."""

from types import SimpleNamespace

import pytest

from shardmix.stages.catalog.discovery.file_rule import FileRule
from shardmix.stages.catalog.discovery.wildcards import name_matcher, path_matcher


@pytest.mark.parametrize("matcher", [name_matcher, path_matcher])
@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        ("*.csv", ["a.csv", ".csv", "a\nb.csv", "\udcff.csv"], ["a.CSV", "a.csv\n"]),
        ("a**b", ["ab", "axb"], ["a"]),
        ("[!a]", ["b", "!"], ["a"]),
        ("[^a]", ["a", "^"], ["b"]),
        ("[]a-c]", ["]", "b"], ["-"]),
        ("[[:alpha:]]", ["a]", ":]"], ["a", "b"]),
        ("[!]*", ["[!]x"], ["x"]),
        (r"a\*", ["a\\", r"a\b"], ["a*"]),
        (r"[\a]", ["\\", "a"], ["b"]),
        ("!(x)*", ["!(x)y"], ["y"]),
        ("*(a|b)", ["x(a|b)"], ["a", "ab"]),
        ("[|)]|~", ["||~", ")|~"], ["|", "~"]),
        ("{a,b}?", ["{a,b}c"], ["ac"]),
    ],
)
def test_only_our_wildcards_are_special(matcher, pattern, matching, others):
    assert list(filter(matcher(pattern), matching + others)) == matching


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        ("*/b", ["a/b", "../b", "/b"], ["b", "a/a/b", "a//b"]),
        ("a/**", ["a/b", "a/.b/c"], ["a", "ab/c"]),
        ("**/b", ["b", "a/a/b", "a//b"], ["ab"]),
        ("a**b", ["ab"], ["a/b"]),
        ("[a]/[b]", ["a/b", "[a]/b", "[a]/[b]"], ["b/a"]),
    ],
)
def test_a_path_is_matched_step_by_step(pattern, matching, others):
    assert list(filter(path_matcher(pattern), matching + others)) == matching


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("x/*.csv", ["x/a.csv", "x/y/b.csv"]),
        ("x/**/a.csv", ["x/a.csv"]),
        ("{a,b}.csv", ["x/a.csv", "x/y/b.csv"]),
        ("/data/x/y", ["x/y/b.csv"]),
        ("[c].csv", ["c.csv", "[c].csv"]),
    ],
)
def test_the_files_of_a_split(pattern, expected):
    rule = FileRule([pattern])
    names = ["x/a.csv", "x/y/b.csv", "c.csv", "[c].csv"]
    assert [name for name in names if rule.matches(SimpleNamespace(name=name, path=f"/data/{name}"))] == expected
