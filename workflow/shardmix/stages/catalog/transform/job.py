"""The job that applies a transform to some parts, and caches the results."""

from collections.abc import Iterator, Sequence

import polars as pl
import pyarrow as pa

from shardmix.errors import InputError, first_line
from shardmix.model.jobs import JobContext
from shardmix.model.transforms import Code, Part, TransformWork
from shardmix.stages.catalog.transform import batches, frames, importing
from shardmix.stages.catalog.transform.batches import Batch
from shardmix.stages.catalog.transform.code import check_unchanged
from shardmix.stages.catalog.transform.frames import UnusableResultError
from shardmix.stages.catalog.transform.results import PartResult
from shardmix.stages.catalog.transform.storing import ResultWriter
from shardmix.storage import packs


def transform(work: TransformWork, context: JobContext) -> None:
    """Transform the parts that are not cached yet. Finished parts are kept even if a later one fails."""
    code, gauge = work.code, context.gauge
    done = packs.read(work.folder, PartResult)
    pack, importer = packs.PackWriter(work.folder), importing.Importer(code)
    writer = ResultWriter(pack)

    def has_room(size: int) -> bool:
        return gauge.fits(size + gauge.limit // 3)  # That much is left for the function.

    with importer.installed():
        context.user_code = f"The transform {code.function}, as it was loaded,"
        function = importing.load(code)
        try:
            for neighbours in _runs([part for part in work.parts if part.key not in done]):
                for batch in batches.read(neighbours, has_room):
                    rows = f"rows {batch.start:,} to {batch.stop - 1:,} of {batch.part.source.path}"
                    context.user_code = f"The transform {code.function}, on {rows},"
                    _apply(code, function, batch, rows, writer)
                    if batch.stop == batch.part.stop:
                        # No result may be cached under the key of a file that has been edited meanwhile.
                        batch.part.source.check_unchanged()
                        check_unchanged(code)
                        writer.finish(batch.part.key, importer.unlisted)
                        context.advance()
                    del batch
        finally:
            pack.seal()


def _runs(parts: Sequence[Part]) -> Iterator[list[Part]]:
    """Group the parts into runs that follow each other in one source."""
    run: list[Part] = []
    for part in parts:
        if run and (run[-1].source.identity, run[-1].stop) != (part.source.identity, part.start):
            yield run
            run = []
        run.append(part)
    if run:
        yield run


def _apply(code: Code, function: importing.Function, batch: Batch, rows: str, writer: ResultWriter) -> None:
    """Call the function on one batch, and give its result to the writer. `rows` names the batch in messages."""
    given = frames.as_input(batch, code.input)
    with importing.reported(code, f"on {rows}"):
        result = function(given)
        if isinstance(result, pl.LazyFrame):
            result = result.collect()
    del given
    try:
        writer.add(batch, frames.as_table(result))
        if batch.stop == batch.part.stop:
            writer.flush()
    except UnusableResultError as error:
        raise InputError(f"On {rows}, the transform {code.function} returned {error}.") from None
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InputError(
            f"On {rows}, the transform {code.function} returned values that Parquet cannot store: {first_line(error)}"
        ) from None
