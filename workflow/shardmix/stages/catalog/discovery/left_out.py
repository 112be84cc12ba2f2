"""The files that patterns come across and do not take, so that a run can name them."""

from collections.abc import Collection
from dataclasses import dataclass, field

from shardmix.errors import first_few
from shardmix.storage import file_names

_NAMED = 3


@dataclass(frozen=True)
class Reason:
    """Why files are left out, in the words of the warning that names them."""

    what: str  # follows "3 file(s)"
    advice: str
    noun: str = "file"


@dataclass
class LeftOut:
    """The files that all of a config's patterns left out. One pattern may yet take what another leaves out."""

    _paths: dict[tuple[str, Reason], set[str]] = field(default_factory=dict)
    _notes: dict[str, None] = field(default_factory=dict)

    def add(self, pattern: str, path: str, reason: Reason) -> None:
        self._paths.setdefault((pattern, reason), set()).add(path)

    def note(self, warning: str) -> None:
        """Keep a warning that is about a folder as a whole."""
        self._notes[warning] = None

    def warnings(self, taken: Collection[str]) -> list[str]:
        """Return one warning for each pattern and reason, about the files that are not among the `taken` paths."""
        remaining = {key: paths.difference(taken) for key, paths in self._paths.items()}
        return [_sentences(*key, paths) for key, paths in remaining.items() if paths] + list(self._notes)

    def explanation(self, pattern: str) -> str:
        """Return what a pattern left out, as further lines for the message that it matches no data file."""
        return "".join(f"\n{_sentences(*key, paths)}" for key, paths in self._paths.items() if key[0] == pattern)


def _sentences(pattern: str, reason: Reason, paths: set[str]) -> str:
    names = first_few(sorted(paths), _NAMED)
    found = f"'{pattern}' leaves out {len(paths):,} {reason.noun}(s) {reason.what}: {names}. {reason.advice}"
    return file_names.as_text(found)
