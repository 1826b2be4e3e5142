"""What an embedding's ids, offsets and mode must be, on either back end."""

import numpy as np

from mobilegemm.runtime import arrays
from mobilegemm.runtime.arrays import Array

MODES = ("sum", "mean")


def _integers(name: str, value: object) -> Array:
    if isinstance(value, list | tuple | range) and not np.size(value):
        value = np.asarray(value, np.int64)
    return arrays.checked_input(name, value, np.int64, np.int32)


def checked_ids(value: object, rows: int, negative: bool) -> Array:
    # A Python integer may be too large for any array of ids, and is then out of range like others.
    too_large = type(value) is int and value.bit_length() > 63
    ids = np.array(value, object) if too_large else _integers("ids", value)
    lowest = -rows if negative else 0
    if ids.size and not lowest <= int(ids.min()) <= int(ids.max()) < rows:
        at = tuple(np.argwhere((ids < lowest) | (ids >= rows))[0].tolist())
        needed = f"must be from {lowest} to {rows - 1}" if rows else "the table has no rows"
        raise IndexError(f"ids{list(at) if at else ''} is {ids[at]}, but {needed}")
    return ids


def checked_offsets(value: object, ids: Array) -> Array | None:
    if ids.ndim != (2 if value is None else 1):
        raise ValueError(
            f"ids has shape {ids.shape}, but must have one axis with offsets, or two without"
        )
    if value is None:
        return None
    offsets = _integers("offsets", value)
    arrays.require_shape("offsets", offsets, "bags")
    if offsets[:1].any():
        raise ValueError(f"offsets[0] is {offsets[0]}, but must be 0")
    if (past := np.flatnonzero(offsets > len(ids))).size:
        at = past[0]
        raise IndexError(f"offsets[{at}] is {offsets[at]}, but there are only {len(ids)} ids")
    if (falls := np.flatnonzero(offsets[1:] < offsets[:-1])).size:
        at = falls[0] + 1
        raise ValueError(
            f"offsets[{at}] is {offsets[at]}, but must be at least the {offsets[at - 1]} before it"
        )
    return offsets
