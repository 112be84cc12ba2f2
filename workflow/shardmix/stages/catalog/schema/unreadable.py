"""Columns that some source has, and its reader cannot give. The reader warns that they are left out."""

from collections.abc import Iterable, Sequence

from shardmix.errors import InputError, listing
from shardmix.formats.root.columns import why_unreadable
from shardmix.model.sources import Source


class Unreadable:
    def __init__(self, sources: Sequence[Source]) -> None:
        examples = {id(source.footer.schema): source for source in sources if source.format == "root"}
        self._reasons = {
            field.name: f"'{field.name}' in {source.path}: {reason}"
            for source in examples.values()
            for field in source.footer.schema
            if (reason := why_unreadable(field)) is not None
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
