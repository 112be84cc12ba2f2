"""Cutting an expression into words, numbers, strings and symbols, which `parser` then reads."""

import re
from dataclasses import dataclass

from shardmix.columns.sql.syntax import ExpressionError

_TOKEN = re.compile(
    r"""
      (?P<space>   \s+ | --[^\n]* | /\*.*?\*/ )
    | (?P<string>  [eE]'(?:[^'\\]|\\.|'')*' | (?:[xXbB]|[uU]&)?'(?:[^']|'')*' | 0x[0-9a-fA-F]+
                 | (?P<tag>\$\w*\$).*?(?P=tag) )
    | (?P<number>  (?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:[eE][+-]?\d+)? )
    | (?P<word>    (?:[^\W\d]|[@\#]\w)[\w$\#@]* )
    | (?P<quoted>  "(?:[^"]|"")*" | `(?:[^`]|``)*` )
    | (?P<symbol>  <=> | <> | [<>=!]= | => | ->>? | \#>>? | !?~~?\*? | \^@ | :: | // | \|\| | [^'"`] )
    """,
    re.VERBOSE | re.DOTALL,
)


@dataclass(frozen=True)
class Token:
    kind: str  # the name of a group of the pattern above, or "end"
    text: str
    start: int

    @property
    def key(self) -> str:
        """The keyword or symbol that it may be."""
        return self.text.upper() if self.kind in ("word", "symbol") else ""

    @property
    def name(self) -> str:
        """The column that it may name."""
        quote = self.text[0]
        return self.text[1:-1].replace(quote * 2, quote) if self.kind == "quoted" else self.text


class Tokens:
    """An expression's tokens, and the parser's place among them."""

    def __init__(self, text: str) -> None:
        self._text, self._place = text, 0
        self._tokens: list[Token] = []
        start = 0
        while start < len(text):
            match = _TOKEN.match(text, start)
            if not match:
                raise ExpressionError(f"is not a valid SQL expression: the quote at character {start + 1} is open.")
            if re.match(r"--[\d.(]", match.group()):
                raise ExpressionError("has --, which starts a comment in SQL. Write x - -1, or a space after --.")
            if match.lastgroup != "space":
                self._tokens.append(Token(str(match.lastgroup), match.group(), start))
            start = match.end()
        self._tokens.append(Token("end", "", start))

    def peek(self, ahead: int = 0) -> Token:
        return self._tokens[min(self._place + ahead, len(self._tokens) - 1)]

    def take(self, *kinds: str) -> Token:
        """The next token, which must be of one of `kinds` if any are given."""
        token = self.peek()
        if token.kind == "end" or (kinds and token.kind not in kinds):
            raise self.unexpected()
        self._place += 1
        return token

    def accept(self, *keys: str) -> bool:
        """Pass over these keywords or symbols if they come next, in this order."""
        found = all(self.peek(ahead).key == key for ahead, key in enumerate(keys))
        self._place += len(keys) if found else 0
        return found

    def expect(self, key: str) -> None:
        if not self.accept(key):
            raise self.unexpected(f"Expected {key}.")

    def unexpected(self, advice: str = "") -> ExpressionError:
        token = self.peek()
        fault = "it ends too early" if token.kind == "end" else f"`{self._text[token.start :][:30]}` cannot follow"
        return ExpressionError(f"is not a valid SQL expression: {fault}. {advice}".strip())
