"""Turning a pattern with wildcards into a matcher, with wcmatch. Disks, S3 and the rules of splits all use this module.

The wildcards are `*`, `?`, `[abc]`, `[a-c]`, `[!abc]`, and `**` for any number of folders. Every other character stands
for itself, so what wcmatch would read as more syntax is escaped: backslashes, `[^a]`, `[[:alpha:]]` and `!(a|b)`.

Matchers look only at text. wcmatch never lists a folder, because it would take an I/O error for an empty one.
"""

import re
from collections.abc import Callable
from functools import lru_cache

Matcher = Callable[[str], object]  # its result is true for a text that matches

ANY_DEPTH = "**"
_WILDCARD = re.compile(r"[*?\[]")
# As in Python's `fnmatch`, a `]` that comes first is a member of the set, and a `[` that is never closed is plain text.
_TOKEN = re.compile(r"(?P<stars>\*+)|(?P<set>\[!?+\]?+[^\]]*\])|[\\\[()|]")
_SPECIAL_IN_SET = re.compile(r"[\\\[^()|]")
_SPECIAL = re.compile(r"[\\\[()|*?]")


def has_wildcard(pattern: str) -> bool:
    return _WILDCARD.search(pattern) is not None


def with_plain_brackets(pattern: str) -> str:
    """Return the pattern in which brackets are part of the name, and only `*` and `?` are wildcards."""
    return pattern.replace("[", "[[]")


@lru_cache(maxsize=1024)
def name_matcher(pattern: str) -> Matcher:
    """Return a matcher for one name. Given a whole path, its wildcards match `/` like any other character."""
    if not has_wildcard(pattern):
        return pattern.__eq__
    from wcmatch import fnmatch

    (regex,), _ = fnmatch.translate(_for_wcmatch(pattern), flags=fnmatch.DOTMATCH | fnmatch.FORCEUNIX)
    return re.compile(regex).fullmatch


def path_matcher(pattern: str) -> Matcher:
    """Return a matcher for a relative path, in which only `**` crosses a `/`.

    A step of the pattern also matches a name that is spelled just as it is, brackets and all.
    """
    from wcmatch import glob

    steps = pattern.split("/")
    if steps[-1] == ANY_DEPTH:
        steps.append("*")  # `a/**` is what lies below `a`, and not `a` itself
    # In a key on S3, an empty name, `.` and `..` are names like any other. A leading `:` makes them so to wcmatch.
    marked = "/".join(step if step == ANY_DEPTH else ":" + _step_for_wcmatch(step) for step in steps)
    (regex,), _ = glob.translate(marked, flags=glob.GLOBSTAR | glob.EXTGLOB | glob.DOTGLOB | glob.FORCEUNIX)
    match = re.compile(regex).fullmatch
    return lambda path: match(":" + path.replace("/", "/:"))


def _step_for_wcmatch(step: str) -> str:
    if "[" not in step:
        return _for_wcmatch(step)
    return f"@({_for_wcmatch(step)}|{_escape(_SPECIAL, step)})"


def _for_wcmatch(pattern: str) -> str:
    """Rewrite a pattern so that wcmatch finds only our wildcards in it."""

    def rewrite(token: re.Match[str]) -> str:
        if token["stars"]:
            return "*"
        if token["set"]:
            return "[" + _escape(_SPECIAL_IN_SET, token["set"][1:])
        return "\\" + token[0]

    return _TOKEN.sub(rewrite, pattern)


def _escape(special: re.Pattern[str], text: str) -> str:
    return special.sub(r"\\\g<0>", text)
