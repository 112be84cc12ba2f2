"""Taking rows, against Python's own lists."""

import numpy as np
import pyarrow as pa
import pytest

from shardmix.columns.permuting import take_rows


@pytest.mark.parametrize("count", [0, 4, 9])
def test_rows_keep_their_values_and_types(count):
    lists = [list(range(row, row + row % 3)) for row in range(12)]
    columns = {
        "plain": pa.array(lists, pa.list_(pa.field("element", pa.float32(), nullable=False))),
        "large": pa.array(lists, pa.large_list(pa.int8())),
        "flags": [[None if value % 5 == 0 else value % 2 == 0 for value in row] for row in lists],
        "longer": [[*row, 1] for row in lists],
        "nulls": [row or None for row in lists],
        "texts": [list(map(str, row)) for row in lists],
        "blocks": pa.array([[[row, 1]] for row in range(12)], pa.list_(pa.list_(pa.int8(), 2), 1)),
        "id": range(12),
    }
    whole = pa.table(columns)
    for table in (whole[3:], pa.concat_tables([whole[7:], whole[1:5]])):
        rows = np.random.default_rng(count).permutation(9)[:count]
        taken = take_rows(table, rows)
        assert (taken.schema, taken.to_pylist()) == (table.schema, [table.to_pylist()[row] for row in rows])
