"""A dataset's position as the plain dict that goes into checkpoints. Every later release must be able to load it."""

from collections.abc import Iterator, Mapping
from typing import Any

from shardmix.api.epoch_deal import Leg, Position, Shape
from shardmix.errors import InputError

CLOCK = "loader_batches"  # Only the states that torchdata takes of a pass have this key.
# These decide the order of an epoch. A state leaves out the last two while they have their defaults.
_SETTINGS = {"version": None, "split": None, "seed": None, "reshuffle": 0, "drop_last": True}


def to_state(settings: Mapping[str, Any], position: Position, shape: Shape, workers: int) -> dict[str, Any]:
    """The state names the shape of the last leg, or else `shape`. `workers` is 0 where the main process reads."""
    *earlier, last = position.legs or [Leg(shape, 0)]
    state = {key: value for key, value in settings.items() if _SETTINGS[key] is None or value != _SETTINGS[key]}
    state |= {
        "batch_size": last.shape.batch_size,
        "world_size": last.shape.world_size,
        "epoch": position.epoch,
        "batches": position.batches,
        "workers": last.shape.readers if workers or last.shape.readers > 1 else 0,
    }
    return state | ({"earlier": [[*leg.shape, leg.batches] for leg in earlier]} if earlier else {})


def to_position(settings: Mapping[str, Any], state: Mapping[str, Any]) -> Position:
    """`state` may also be the whole state of a StatefulDataLoader."""
    if "batches" not in state:
        state = _latest_pass(state)
    if differing := [key for key, value in settings.items() if state.get(key, _SETTINGS[key]) != value]:
        raise InputError(
            f"The state was saved with another {' and '.join(differing)}, so it cannot be resumed. Make the dataset "
            f"with {', '.join(f'{key}={state.get(key, _SETTINGS[key])!r}' for key in differing)}."
        )
    earlier = Position(state["epoch"], tuple(Leg(Shape(*leg[:-1]), leg[-1]) for leg in state.get("earlier", ())))
    shape = Shape(state["world_size"], state["batch_size"], max(1, state["workers"]))
    return earlier.after(shape, state["batches"] - earlier.batches)


def _latest_pass(state: Mapping[str, Any]) -> Mapping[str, Any]:
    if state.get("_steps_since_snapshot"):
        raise InputError("The loader's state was taken between two snapshots. Give it to a loader like the first.")
    if not (found := list(_passes(state))):
        raise InputError("This is not the state of a ShardDataset, nor that of a StatefulDataLoader over one.")
    return max(found, key=lambda each: each[CLOCK])


def _passes(state: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    if CLOCK in state:
        yield state
    for value in state.values():
        if isinstance(value, Mapping):
            yield from _passes(value)
