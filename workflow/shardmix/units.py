"""Sizes, durations and counts, written for people."""

from typing import SupportsFloat

MB = 10**6


def size(count: float) -> str:
    for unit, scale in (("TB", 10**12), ("GB", 10**9), ("MB", MB), ("kB", 10**3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count:.0f} B"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def count(number: int, noun: str) -> str:
    plural = "es" if noun.endswith("ch") else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def between(low: int, high: int) -> str:
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


def setting(count: int) -> str:
    """A size to suggest for the config, rounded up."""
    return f"{-(-count // (50 * MB)) * 50}MB" if count < 1950 * MB else f"{-(-count // (100 * MB)) / 10:g}GB"


def amount(value: SupportsFloat) -> str:
    """A total of the config's `measure`, which may have a fraction."""
    number = float(value)
    return f"{number:,.0f}" if 1000 <= number < 1e18 else f"{number:.4g}"
