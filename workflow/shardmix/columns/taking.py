"""Taking rows of an array, also where pyarrow's own `take` and `filter` go wrong.

For a slice of nested fixed-size lists, such as a stack of images, those miscalculate where the values start. They then
give other rows or stray memory, or crash.
"""

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from shardmix.columns import types
from shardmix.columns.convert import unnest
from shardmix.plan.keyed import Ints


def take(array: pa.Array, rows: Ints) -> pa.Array:
    """Return the elements at the indices `rows`. Use it in place of pyarrow's for a column of any type."""
    return (_rebased(array) if has_nested_fixed_lists(array.type) else array).take(rows)


def take_numbers(numbers: Ints, indices: Ints) -> Ints:
    """Return `numbers[indices]`, read-only. NumPy takes three times as long with indices of 32 bits."""
    taken: Ints = pc.take(pa.array(numbers), pa.array(indices)).to_numpy()
    return taken


def take_rows(table: pa.Table, rows: Ints) -> pa.Table:
    """Return the table's rows at the indices `rows`, through `take`."""
    columns = [take(each.chunk(0) if each.num_chunks == 1 else each.combine_chunks(), rows) for each in table.columns]
    return pa.Table.from_arrays(columns, schema=table.schema) if columns else table.take(rows)


def has_nested_fixed_lists(kind: pa.DataType) -> bool:
    """Whether a type has, at any depth, a fixed-size list of fixed-size lists."""
    kind = types.storage(kind)
    if is_.is_fixed_size_list(kind) and is_.is_fixed_size_list(types.storage(kind.value_type)):
        return True
    return any(has_nested_fixed_lists(child.type) for child in types.children(kind))


def _rebased(array: pa.Array) -> pa.Array:
    """Return the same values, without a copy, in a form where no fixed-size list is a slice.

    The offset of the slice moves down to the innermost values, where pyarrow handles it correctly.
    """
    kind = array.type
    if types.is_extension(kind):
        return pa.ExtensionArray.from_storage(kind, _rebased(array.storage))
    if not kind.num_fields:
        return array
    mask = array.is_null() if array.null_count else None
    if is_.is_fixed_size_list(kind):
        return pa.FixedSizeListArray.from_arrays(_rebased(unnest(array)[1]), type=kind, mask=mask)
    if is_.is_struct(kind):
        members = [_rebased(array.field(index)) for index in range(kind.num_fields)]
        return pa.StructArray.from_arrays(members, fields=list(kind), mask=mask)
    buffers = array.buffers()[: kind.num_buffers]
    return pa.Array.from_buffers(kind, len(array), buffers, offset=array.offset, children=[_rebased(array.values)])
