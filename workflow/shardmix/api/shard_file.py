"""Reading the row groups of a published shard, on a disk or in a bucket.

This reads with pyarrow, since polars' threads do not survive the fork that starts a DataLoader's worker.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from shardmix.errors import ShardmixError
from shardmix.storage import files, retries

Result = TypeVar("Result")


class ShardFile:
    """A shard that has `rows` by its manifest. It is opened at its first use, and again after a passing fault."""

    def __init__(self, path: Path | str, rows: int) -> None:
        self._path, self._rows = str(path), rows
        self._file: pq.ParquetFile | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close(force=True)
        self._file = None

    @cached_property
    def group_rows(self) -> list[int]:
        metadata = self._with_file(lambda file: file.metadata)
        return [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]

    def schema(self) -> pa.Schema:
        return self._with_file(lambda file: file.schema_arrow)

    def read(self, group: int, columns: Sequence[str] | None) -> pa.Table:
        return self._with_file(lambda file: file.read_row_group(group, columns, use_threads=False))

    def _with_file(self, action: Callable[[pq.ParquetFile], Result]) -> Result:
        def attempt() -> Result:
            file, self._file = self._file or pq.ParquetFile(files.open_native(self._path)), None
            if file.metadata.num_rows != self._rows:
                raise ShardmixError(
                    f"{self._path} lacks the {self._rows:,} rows of its manifest. Run `shardmix verify`."
                )
            result = action(file)
            self._file = file  # One that has failed is not used again.
            return result

        try:
            return retries.call(self._path, attempt)
        except (FileNotFoundError, retries.SourceChangedError):
            raise ShardmixError(
                f"{self._path} was deleted or replaced. `shardmix pin` keeps a version while it is in use."
            ) from None
