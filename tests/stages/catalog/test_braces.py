"""What braces stand for. Most cases are ones in which Bash, and so bracex, would give something else."""

import time

import pytest

from shardmix.errors import InputError
from shardmix.stages.catalog.discovery.braces import alternatives


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("{a,b}/{1..2}", ["a/1", "a/2", "b/1", "b/2"]),
        ("{,a}", ["", "a"]),
        ("{3..1}", ["1", "2", "3"]),
        ("{010..8}", ["008", "009", "010"]),
        ("{09..10}", ["09", "10"]),
        ("{9223372036854775807..9223372036854775808}", ["9223372036854775807", "9223372036854775808"]),
        ("{9223372036854775808..9223372036854775808}", ["9223372036854775808"]),
        ("{a,{b,c},d}", ["a", "b", "d", "a", "c", "d"]),
        ("{1..{2,3}}", ["1", "2", "1", "2", "3"]),
        ("{{a,b}}", ["{a}", "{b}"]),
        ("{{a,b}", ["{a", "{b"]),
        ("{a,b}},{c,d}", ["a},c", "a},d", "b},c", "b},d"]),
        ("{a,b}${c,d}", ["a$c", "a$d", "b$c", "b$d"]),
        (r"\{a\,b}", ["\\a\\", "\\b"]),
        ("{a..c,\udcff\n}", ["a..c", "\udcff\n"]),
    ],
)
def test_groups_are_expanded_in_order(pattern, expected):
    assert alternatives(pattern) == expected


@pytest.mark.parametrize("pattern", ["", "{}", "{a}", "{a,b", "{a,{b}}", "{a..c}", "{1..9..2}", "{-1..3}", "${VAR}"])
def test_other_braces_are_part_of_the_name(pattern):
    assert alternatives(pattern) == [pattern]


def test_only_an_end_with_a_leading_zero_sets_the_width():
    numbers = alternatives("{01..101}")
    assert (numbers[:2], numbers[-3:], len(numbers)) == (["01", "02"], ["99", "100", "101"], 101)


@pytest.mark.parametrize("pattern", ["{0..1000000}", "{0..99999999999999999999}", "{a,b}" * 40, "{0..999}/" * 9])
def test_more_than_a_million_are_refused_without_being_spelled_out(pattern):
    start = time.process_time()
    with pytest.raises(InputError, match="more than 1,000,000 files"):
        alternatives(pattern)
    assert time.process_time() - start < 1


def test_the_limit_holds_across_nested_groups():
    with pytest.raises(InputError, match="more than 1,000,000 files"):
        alternatives("{{a,b}}{1..500001}")
