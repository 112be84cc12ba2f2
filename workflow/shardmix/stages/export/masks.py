"""Finding the `valid` column that marks the padding of a list, also if the list was renamed or derived."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from shardmix.columns import types
from shardmix.model.exports import VALID
from shardmix.model.layout import Layout
from shardmix.model.sources import Source

_WORD_END = re.compile(r"[_./]")


def prefixes(name: str) -> list[str]:
    """The prefixes of a name that end with a whole word, longest first. `a_b_c` gives `a_b_`, `a_` and an empty one."""
    return [*(name[: match.end()] for match in reversed(list(_WORD_END.finditer(name)))), ""]


def _is_list(column: pa.Field) -> bool:
    """Whether it is a list of single values."""
    kind = types.storage(column.type)
    return types.is_list(kind) and not types.children(kind.value_type)


@dataclass(frozen=True)
class Masks:
    source_lists: set[str]
    kept_lists: set[str]
    renamed: dict[str, str]  # new names by stored ones
    derived: dict[str, list[str]]  # the SQL of each derived column, in all groups

    @classmethod
    def of(cls, layout: Layout, sources: Sequence[Source]) -> "Masks":
        schemas = {id(source.footer.schema): source.footer.schema for source in sources}.values()
        derived = defaultdict(list)
        for name, text in (each for derive in layout.derive.values() for each in derive.items()):
            derived[name].append(text)
        return cls(
            source_lists={field.name for schema in schemas for field in schema if _is_list(field)},
            kept_lists={field.name for field in layout.output if _is_list(field)},
            renamed={old: new for source in sources if source.view for old, new in source.view.renamed.items()},
            derived=dict(derived),
        )

    def in_sources(self, column: str) -> list[str]:
        """What `beside` would give if the shards kept all lists of the sources."""
        return replace(self, kept_lists=self.kept_lists | self.source_lists).beside(column)

    def beside(self, column: str) -> list[str]:
        """The masks that belong to a column: the one with its prefix, or else those of the lists that it comes from."""
        # A derived list may have lost its padding, so it does not need a `valid` that only the sources have.
        known = self.kept_lists | self.source_lists if column in self.source_lists else self.kept_lists
        for name in [*(old for old, new in self.renamed.items() if new == column), column]:
            candidates = (self.renamed.get(prefix + VALID, prefix + VALID) for prefix in prefixes(name) if prefix)
            if found := next(filter(known.__contains__, candidates), None):
                return [found]
        if column not in self.derived:
            return []
        from shardmix.columns import sql

        inputs = [name for text in self.derived[column] for name in sql.columns(text)]
        lists = [name for name in inputs if name in self.source_lists or name in self.kept_lists]
        return [mask for name in lists for mask in self.beside(name) if mask in known]
