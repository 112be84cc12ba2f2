"""Writing YAML that people like to read: short lists on one line, and comments between the keys."""

import re
import textwrap
from collections.abc import Mapping
from typing import Any

import yaml

_WIDTH, _SQL_WIDTH = 110, 80


class Inline(dict[str, Any]):
    """A mapping that is written in braces."""


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        is_flat = not any(isinstance(item, list | dict) or "/" in str(item) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=is_flat)

    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, style="|" if "\n" in data else None)

    def represent_inline(self, data: Inline) -> yaml.MappingNode:
        return self.represent_mapping("tag:yaml.org,2002:map", data, flow_style=True)


_Dumper.add_representer(list, _Dumper.represent_list)
_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_representer(Inline, _Dumper.represent_inline)


def in_lines(sql: str) -> str:
    """Long SQL with line breaks before some of its ANDs and ORs. Within a quoted name they would change it."""
    lines: list[str] = []
    for piece in [sql] if '"' in sql else re.split(r" (?=OR |AND (?![^(]*\)))", sql):
        if lines and len(lines[-1]) + len(piece) < _SQL_WIDTH:
            lines[-1] += f" {piece}"
        else:
            lines.append(piece)
    return "\n".join(lines)


def comment(*paragraphs: str) -> str:
    """Any text as lines of comments. A paragraph that starts with a space is an example, and is not wrapped."""
    printable = ["".join(letter if letter.isprintable() else " " for letter in text) for text in paragraphs]
    wrapper = textwrap.TextWrapper(_WIDTH, break_long_words=False, break_on_hyphens=False)
    return "".join(f"# {line}\n" for text in printable for line in ([text] if text[0] == " " else wrapper.wrap(text)))


def document(head: str, settings: Mapping[str, Any], comments: Mapping[str, str]) -> str:
    """The settings below `head`. Each key in `comments` starts a paragraph, with its comment if that is not empty."""
    text = yaml.dump(dict(settings), Dumper=_Dumper, sort_keys=False, width=_WIDTH - 10, allow_unicode=True)
    return head + re.sub(
        r"^(\w+):", lambda key: f"\n{comments[key[1]]}{key[0]}" if key[1] in comments else key[0], text, flags=re.M
    )
