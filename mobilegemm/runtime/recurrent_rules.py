"""What a recurrent layer's arguments must be, on every back end."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mobilegemm.layers.recurrent import Form
from mobilegemm.runtime import arrays
from mobilegemm.runtime.arrays import Array


def checked_lengths(lengths: object, frames: int, batch: int) -> Array:
    given = np.asarray(lengths)
    if given.dtype.kind not in "iu" and given.size:
        raise TypeError(f"lengths is {given.dtype.name}, but must hold integers")
    arrays.require_shape("lengths", given, batch)
    most = min(frames, np.iinfo(np.int32).max)
    for row in np.flatnonzero((given < 0) | (given > most))[:1]:
        raise ValueError(f"lengths[{row}] is {given[row]}, but must be from 0 to {most}")
    return given.astype(np.int32)


def sequence_sizes(form: Form, x: Array, batch_first: object) -> tuple[int, int]:
    """The frames and the batch."""
    if not isinstance(batch_first, int | np.bool_):
        raise TypeError(f"batch_first is {batch_first!r}, but must be True or False")
    arrays.require_shape("x", x, *("BT" if batch_first else "TB"), form.inputs)
    frames, batch = x.shape[1::-1] if batch_first else x.shape[:2]
    return frames, batch


def state_shapes(form: Form, batch: int) -> dict[str, tuple[int, int, int]]:
    return {name: (form.cells, batch, features) for name, features in form.states.items()}


def state_parts(form: Form, state: object) -> dict[str, object]:
    """By name. A GRU's state is h alone, and an LSTM's is the pair (h, c)."""
    if len(form.states) == 1:
        return {"h": state}
    if not isinstance(state, tuple | list):
        raise TypeError(f"state is a {type(state).__name__}, but must be the pair (h, c)")
    if len(state) != 2:
        raise ValueError(f"state has {len(state)} items, but must be the pair (h, c)")
    return dict(zip(form.states, state, strict=True))


def as_state(parts: Sequence[Any]) -> Any:
    return parts[0] if len(parts) == 1 else tuple(parts)


def check_step(form: Form, x: Array, state: Sequence[object], out: object) -> list[Array]:
    """Returns the state's arrays."""
    if form.direction != "forward":
        raise ValueError(
            f"this {form.kind.upper()} is {form.direction}, so it needs whole sequences and "
            "can't step"
        )
    arrays.require_shape("x", x, "B", form.inputs)
    h, *memory = (
        arrays.checked_output(name, part, np.float32, shape)
        for part, (name, shape) in zip(state, state_shapes(form, len(x)).items(), strict=True)
    )
    if any(np.shares_memory(h, c) for c in memory):
        raise ValueError("c overlaps h, but must be apart from it")
    if out is not None:
        out = arrays.checked_output("out", out, np.float32, (len(x), form.width))
        if np.shares_memory(out, h) and out.__array_interface__ != h[-1].__array_interface__:
            raise ValueError("out overlaps h, but must be apart from it or be h[-1]")
        if any(np.shares_memory(out, c) for c in memory):
            raise ValueError("out overlaps c, but must be apart from it")
    return [h, *memory]
