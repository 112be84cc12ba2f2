"""Columns that some source has and its reader cannot give, such as a ROOT branch of an unknown class.

The layout leaves them out, and the reader has warned of that. Only a setting that asks for one by name is refused.
"""

from collections.abc import Iterable, Sequence

from shardmix import formats
from shardmix.errors import InputError, listing
from shardmix.model.sources import Source


class Unreadable:
    """The names of the unreadable columns of these sources, to be asked with `in`."""

    def __init__(self, sources: Sequence[Source]) -> None:
        # Sources with equal schemas share one object, so one source stands for each.
        examples = {
            (source.format, id(source.footer.schema)): source
            for source in sources
            if formats.FORMATS[source.format].may_omit and not source.transformed
        }
        self._reasons = {
            source.new_name(name): f"'{name}' in {source.path}: {reason}"
            for source in examples.values()
            for name, reason in formats.reader(source).unreadable_columns(source.stored.footer.schema).items()
        }

    def __contains__(self, name: str) -> bool:
        return name in self._reasons

    def refuse(self, asked_for: Iterable[str]) -> None:
        """Refuse those that a setting asks for by name."""
        if names := [name for name in dict.fromkeys(asked_for) if name in self]:
            raise InputError(
                f"Some columns cannot be read:{listing((self._reasons[name] for name in names), most=len(names))}\n"
                "Take them out of columns and of all expressions."
            )
