"""Expanding the braces of a pattern with bracex. It comes before any wildcard is matched.

A pattern has two kinds of group: a list such as `{a,b}`, and a range of whole numbers such as `{0000..0199}`. All other
braces are part of a name. bracex follows Bash, which reads more into braces, so each group is rewritten for it first.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice

from shardmix.config.model import MAX_FILES
from shardmix.errors import InputError

_GROUP = r"\{(?:\d+\.\.\d+|[^{}]*,[^{}]*)\}"  # an innermost one
_ADJACENT_GROUPS = re.compile(rf"{_GROUP}(?:[^{{}}]*{_GROUP})*")  # with no other brace between them
_RANGE_OR_SPECIAL = re.compile(r"\{(?P<first>\d+)\.\.(?P<last>\d+)\}|[\\$.]")
_LARGEST_IN_BASH = 2**63 - 1


def too_many(what: str) -> InputError:
    return InputError(f"'{what}' names more than {MAX_FILES:,} files, which is the limit.")


def alternatives(pattern: str) -> list[str]:
    """Return the patterns that the braces stand for, or raise an `InputError` if there are more than `MAX_FILES`."""
    if "{" not in pattern:
        return [pattern]
    import bracex

    @cache
    def choices(groups: str) -> list[str]:
        # The leading slash keeps an empty choice, as in `{,a}`, which bracex would drop.
        return [choice[1:] for choice in bracex.iexpand("/" + _for_bash(groups, pattern), limit=MAX_FILES)]

    try:
        found = list(islice(_inside_out(pattern, choices), MAX_FILES + 1))
    except bracex.ExpansionLimitException:
        raise too_many(pattern) from None
    if len(found) > MAX_FILES:
        raise too_many(pattern)
    return found


def _inside_out(pattern: str, choices: Callable[[str], list[str]]) -> Iterator[str]:
    """Replace the first innermost groups by each of their `choices`, and go on until no group is left.

    The order of the results counts: a folder that links give two paths is read under the one that comes first.
    """
    groups = _ADJACENT_GROUPS.search(pattern)
    if groups is None:
        yield pattern
        return
    before, after = pattern[: groups.start()], pattern[groups.end() :]
    for choice in choices(groups[0]):
        expanded = before + choice + after
        yield from _inside_out(expanded, choices) if "{" in expanded else (expanded,)


def _for_bash(groups: str, pattern: str) -> str:
    """Rewrite `groups`, a part of `pattern`, so that Bash reads it alike. Backslashes, `$` and dots are plain text."""

    def rewrite(match: re.Match[str]) -> str:
        if match["first"] is None:
            return "\\" + match[0]
        ends = match["first"], match["last"]
        low, high = sorted(map(int, ends))
        if high - low >= MAX_FILES:
            raise too_many(pattern)
        return _bash_range(low, high, width=max(len(end) if end.startswith("0") else 1 for end in ends))

    return _RANGE_OR_SPECIAL.sub(rewrite, groups)


def _bash_range(low: int, high: int, width: int) -> str:
    """Spell the numbers from `low` to `high` for Bash, each padded with zeros to at least `width` digits."""
    if high > _LARGEST_IN_BASH:
        numbers = ",".join(f"{number:0{width}}" for number in range(low, high + 1))
        return numbers if low == high else "{" + numbers + "}"
    wider = 10**width
    if low < wider <= high:  # Bash would pad all numbers to the width of the last, so that {01..100} began with 001
        return "{" + _bash_range(low, wider - 1, width) + "," + _bash_range(wider, high, 1) + "}"
    return "{" + f"{low:0{width}}..{high:0{width}}" + "}"
