"""Users' SQL expressions. Every setting that holds one is checked and computed here, by the rules in the manual.

An expression is parsed into a tree (`parser`), and each step of the tree becomes a `Term` (`compiler`). polars decides
the type of a step and computes it (`delegate`), unless it would wrap, lose digits or mistake a NaN.
"""

from shardmix.columns.sql.expression import Scope, columns, evaluate, meets
from shardmix.columns.sql.syntax import shortened

__all__ = ["Scope", "columns", "evaluate", "meets", "shortened"]
