"""Images for `load(as_numpy=True)`, decoded into one array."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from shardmix.api.team import Team, inspect_alone
from shardmix.errors import InputError, listing
from shardmix.formats import pixels
from shardmix.model.sources import Source


def decode(sources: Sequence[Source], own: Sequence[Source], team: Team, dtype: DTypeLike | None) -> NDArray[Any]:
    """Decode this rank's `own` images. All `sources` must have the form of the first, and else every rank refuses."""
    first = team.inspect(pixels.decode, sources[:1])[0]
    if not team.is_connected and len(own) < len(sources):
        # No other rank can tell this one of its images, so their headers are read here too.
        _refuse(sources[0], first.form, _differing(sources, inspect_alone(pixels.form_of, sources), first.form))
    result = np.empty((len(own), *first.values.shape), first.values.dtype.newbyteorder("=") if dtype is None else dtype)
    places = {source.path: index for index, source in enumerate(own)}

    def fill(source: Source) -> pixels.Form:
        form, values = pixels.decode(source)
        if form == first.form:
            result[places[source.path]] = values
        return form

    differing = _differing(own, inspect_alone(fill, own), first.form)
    _refuse(sources[0], first.form, [line for lines in team.exchange(differing) for line in lines])
    return result


def _differing(sources: Sequence[Source], forms: Sequence[pixels.Form], expected: pixels.Form) -> list[str]:
    return [f"{source.path} is {form}" for source, form in zip(sources, forms, strict=True) if form != expected]


def _refuse(first: Source, form: pixels.Form, differing: list[str]) -> None:
    if differing:
        raise InputError(
            f"One array needs images of one size and mode. {first.path} is {form}, but:{listing(differing)}\n"
            "Convert the files, or omit as_numpy to get their bytes."
        )
