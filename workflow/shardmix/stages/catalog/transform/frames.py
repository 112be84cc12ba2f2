"""A batch in the form that the transform asks for, and what it returns as an Arrow table."""

import sys
from collections import Counter
from typing import Any

import polars as pl
import pyarrow as pa

from shardmix.columns import types
from shardmix.columns.convert import conform
from shardmix.errors import InputError, first_line, require
from shardmix.stages.catalog.transform.batches import Batch

_LIBRARY_ERRORS = (
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
    pa.ArrowException,
    NotImplementedError,
    TypeError,
    ValueError,
)


class UnusableResultError(Exception):
    """What a transform has returned cannot be stored. The message follows the word "returned"."""


def as_input(batch: Batch, form: str) -> Any:
    """Convert a batch to the `form` that the setting `transform.input` names."""
    part = batch.part
    try:
        if form == "polars":  # Categories stay text, since polars numbers them across all batches of a process.
            return pl.DataFrame(batch.table)
        if form == "awkward":  # It takes a field that may hold nulls for an option type, so each keeps its own mark.
            _refuse_what_awkward_changes(part.schema)
            table = conform(batch.table, pa.schema(map(types.roomy, part.schema)))
            return require("awkward", "root").from_arrow(table)
    except _LIBRARY_ERRORS as error:
        raise InputError(
            f"{form} cannot hold the columns of {part.source.path}: {first_line(error)}. "
            "Choose other columns with transform.columns, or set transform.input: arrow."
        ) from None
    categories = {path: values for path, values in part.source.footer.categories.items() if values is not None}
    return conform(batch.table, part.schema, categories)


def _refuse_what_awkward_changes(schema: pa.Schema) -> None:
    """awkward would drop a time's zone, and turn a time of day into one in 1970.

    This raises a TypeError, which `as_input` reports as it does awkward's own refusal of other types.
    """
    for field in schema:
        for _, kind in types.leaves(field.type):
            if pa.types.is_time(kind) or getattr(kind, "tz", None):
                raise TypeError(f"it has no type for the {kind} in '{field.name}'")


def as_table(result: Any) -> pa.Table:
    """The rows that a transform has returned. Raises UnusableResultError if they are no table."""
    try:
        table = _converted(result)
        table.validate()
    except _LIBRARY_ERRORS as error:
        raise UnusableResultError(f"values that Arrow cannot hold ({first_line(error)})") from None
    if not table.num_columns:
        raise UnusableResultError("no columns. To keep none of the rows, return batch[:0]")
    if repeated := [name for name, count in Counter(table.column_names).items() if count > 1]:
        raise UnusableResultError(f"two columns called '{repeated[0]}'")
    return table


def _converted(result: Any) -> pa.Table:
    awkward, pandas = sys.modules.get("awkward"), sys.modules.get("pandas")
    if isinstance(result, pa.Table | pa.RecordBatch):
        return result if isinstance(result, pa.Table) else pa.Table.from_batches([result])
    if isinstance(result, pl.DataFrame):
        if objects := [name for name, kind in result.schema.items() if kind == pl.Object]:
            raise UnusableResultError(f"Python objects in the column '{objects[0]}'. Give it a type of polars' own")
        return result.to_arrow(compat_level=pl.CompatLevel.oldest())
    if awkward and isinstance(result, awkward.Array):
        if result.ndim != 1 or not result.fields:
            raise UnusableResultError(
                f"an awkward array of type {str(result.type)[:200]}. Return one record for each row: ak.zip makes "
                "records, and ak.flatten makes rows of those in lists"
            )
        return awkward.to_arrow_table(result, extensionarray=False).replace_schema_metadata()
    if pandas and isinstance(result, pandas.DataFrame):
        return _from_pandas(result)
    found = "None" if result is None else f"a value of type {type(result).__name__}"
    raise UnusableResultError(f"{found}. Return a polars or pandas DataFrame, a pyarrow Table or an awkward Array")


def _from_pandas(frame: Any) -> pa.Table:
    """An index that has a name is data, and one of integers without a name only numbers the rows."""
    for level, name in enumerate(frame.index.names):
        if name is None and len(frame) and frame.index.get_level_values(level).dtype.kind not in "iu":
            raise UnusableResultError(
                "a pandas DataFrame whose index has labels but no name. Keep them with rename_axis(NAME), or drop "
                "them with reset_index(drop=True)"
            )
    has_name = any(name is not None for name in frame.index.names)
    return pa.Table.from_pandas(frame, preserve_index=has_name).replace_schema_metadata()
