"""Moving elements about. Only an index that is computed at run time needs any code."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mobilegemm.compiler.affine import Affine, Index, dense_strides, weighted_sum
from mobilegemm.compiler.builder import Builder, loops_over
from mobilegemm.compiler.expression import Expr, Ref, call, load, where
from mobilegemm.compiler.functions import FUNCTIONS, Combiner
from mobilegemm.compiler.graph import Nest
from mobilegemm.compiler.limits import require_size
from mobilegemm.compiler.tensor import Tensor, Value
from mobilegemm.spec.checks import Array


def reshape(b: Builder, x: Value, shape: Sequence[int]) -> Value:
    return b.move(lambda a: a.reshape(shape), x)


def transpose(b: Builder, x: Value, *order: int) -> Value:
    return b.move(lambda a: a.transpose(order), x)


def move_axis(b: Builder, x: Value, source: int, destination: int) -> Value:
    return b.move(lambda a: np.moveaxis(a, source, destination), x)


def pick(b: Builder, x: Value, *index: Any) -> Value:
    """`x[index]`."""
    return b.move(lambda a: a[index], x)


def along(b: Builder, x: Value, axis: int, part: slice | int) -> Value:
    return pick(b, x, *[slice(None)] * normalize_axis_index(axis, x.ndim), part)


def broadcast(b: Builder, x: Value, shape: Sequence[int]) -> Value:
    require_size(shape)
    return b.move(lambda a: np.broadcast_to(a, shape), x)


def concatenate(b: Builder, values: Sequence[Value], axis: int) -> Value:
    require_size([sum(value.size for value in values)], 1 << 28)
    return b.move(lambda *arrays: np.concatenate(arrays, axis), *values)


def stack(b: Builder, values: Sequence[Value], axis: int = 0) -> Value:
    return concatenate(b, [b.move(lambda a: np.expand_dims(a, axis), x) for x in values], axis)


def pad(
    b: Builder, x: Value, widths: Sequence[Sequence[int]], fill: Value | float = 0, mode: Any = ""
) -> Value:
    """`mode` is NumPy's, or empty to pad with `fill`. A negative width crops."""
    ends, lengths = zip(widths, x.shape, strict=True), np.array(x.shape, np.int64)[:, None]
    x = pick(b, x, *(slice(max(-lo, 0), max(n + min(hi, 0), 0)) for (lo, hi), n in ends))
    given = np.array(widths, np.int64).reshape(-1, 2)
    # A crop that runs out of elements goes on into the padding at the other end.
    added = np.maximum(given + np.minimum(given[:, ::-1] + lengths, 0), 0)
    if not added.any():
        return x
    require_size(x.shape + added.sum(axis=1))
    if mode:
        return b.move(lambda a: np.pad(a, added, mode), x)
    fill = fill if isinstance(fill, Tensor) else np.asarray(fill, x.dtype)
    return b.move(lambda a, value: np.pad(a, added, constant_values=value.item()), x, fill)


def _from_start(b: Builder, ids: Value, extent: int) -> Value:
    """Refuses an id that is out of range. Negative ones count from the end."""
    if ids.dtype.kind not in "iu":
        raise TypeError(f"its indices are {ids.dtype.name}")
    b.require(lambda i: (i >= -extent) & (i < extent), ids)
    return b.map(lambda i: where(i < 0, i + extent, i), ids, dtype=np.int64)


def _offsets(b: Builder, shape: Sequence[int], index: Sequence[Value]) -> Value:
    """Where the rows that `x[index]` picks begin, for an `x` of this shape."""
    strides = dense_strides(shape)

    def offset(*ids: Expr) -> Expr:
        return sum(
            (i * stride for i, stride in zip(ids[1:], strides[1:], strict=False)),
            ids[0] * strides[0],
        )

    return b.map(offset, *(_from_start(b, i, n) for i, n in zip(index, shape, strict=False)))


def _in_row(at: Sequence[Index], row: Sequence[int]) -> Affine:
    return weighted_sum(at[len(at) - len(row) :], dense_strides(row))


def gather(b: Builder, x: Value, index: Sequence[Value]) -> Value:
    """`x[index]`, with an array of ids for each of its first axes."""
    row, batch = x.shape[len(index) :], np.broadcast_shapes(*(ids.shape for ids in index))
    require_size([*batch, *row])
    if not any(isinstance(ids, Tensor) for ids in index):
        return pick(b, x, *index)
    offsets, table = b.read(_offsets(b, x.shape, index)), b.dense(x)
    return b.compute(
        (*batch, *row),
        lambda *at: load(Ref(table, _in_row(at, row)), offsets(*at[: len(batch)])),
        x.dtype,
    )


def take(b: Builder, x: Value, ids: Value, axis: int) -> Value:
    """NumPy's function of that name."""
    axis = normalize_axis_index(axis, x.ndim)
    rows = gather(b, move_axis(b, x, axis, 0) if axis else x, [ids])
    before = list(range(ids.ndim, ids.ndim + axis))
    return b.move(lambda a: np.moveaxis(a, before, range(axis)), rows) if axis else rows


def index_along(ids: Value, axis: int) -> list[Value]:
    """The index that takes `ids` along one axis, and each element's own place along the others."""
    index: list[Value] = list(np.ix_(*map(range, ids.shape)))
    index[axis] = ids
    return index


def scatter(
    b: Builder, x: Value, index: Sequence[Value], updates: Value, combiner: Combiner | None = None
) -> Value:
    """A copy of `x` in which `x[index]` is replaced by the updates, or combined with them."""
    row, batch = x.shape[len(index) :], np.broadcast_shapes(*(ids.shape for ids in index))
    if updates.shape != (*batch, *row):
        raise ValueError(f"its updates have shape {list(updates.shape)}, not {[*batch, *row]}")

    def stored(array: Array, values: Array) -> Array:
        result = array.copy()
        if combiner:
            combine: Any = FUNCTIONS[combiner].meaning
            combine.at(result, tuple(index), values)
        else:
            result[tuple(index)] = values  # type: ignore[index]
        return result

    varying = (*index, x, updates) if combiner else index
    if not updates.size or not any(isinstance(value, Tensor) for value in varying):
        return b.move(stored, x, updates) if updates.size else x
    offsets, new = b.read(_offsets(b, x.shape, index)), b.read(updates)
    result, (loops, at) = b.copied(x), loops_over(updates.shape)
    out, shift = Ref(result, _in_row(at, row)), offsets(*at[: len(batch)])
    value = call(combiner, load(out, shift), new(*at)) if combiner else new(*at)
    b.add(Nest(loops, out, value, shift=shift))
    return b.tensor(result, x.dtype)


def flattened(b: Builder, x: Value, axis: int) -> Value:
    """As a matrix, whose columns are the axes from `axis` on."""
    return reshape(b, x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))
