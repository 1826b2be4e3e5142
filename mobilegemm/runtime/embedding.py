"""Embedding lookups and bags."""

import ctypes
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mobilegemm.layers.precisions import ELEMENTS, require_halves
from mobilegemm.reference.embedding import Table
from mobilegemm.runtime import arrays
from mobilegemm.runtime.arrays import Array
from mobilegemm.runtime.embedding_rules import MODES, checked_ids, checked_offsets
from mobilegemm.runtime.layer import Layer, choice, constant, wants_opencl
from mobilegemm.runtime.library import Library
from mobilegemm.user_input.arguments import as_float32

_AS_IT_IS = -1
"""The shim's precision for rows that are copied bit for bit."""
_BLOCK = 1 << 20
"""Elements converted at a time, which bounds the memory that a large mapped table takes."""


def _converted(library: Library, weight: Array, precision: str) -> Table:
    values, columns = np.empty(weight.shape, ELEMENTS[precision]), math.prod(weight.shape[1:])
    scales, fits = np.empty(len(weight), np.float32), ctypes.c_int()
    step = max(_BLOCK // max(columns, 1), 1)
    for first in range(0, len(weight), step):
        block = np.require(as_float32("weight", weight[first : first + step]), None, ["C", "A"])
        library.call(
            "mg_embedding_convert",
            *(block.ctypes.data, len(block), columns, constant("precision", precision, ELEMENTS)),
            *(values[first:].ctypes.data, scales[first:].ctypes.data, ctypes.byref(fits)),
            library.context,
        )
        if not fits:
            require_halves("weight", block)
    return Table(values, scales if precision == "int8" else None)


def _table(library: Library, weight: ArrayLike, precision: str, scales: ArrayLike | None) -> Table:
    # The shim reads this view on every call, and nobody else can reshape it.
    table = np.asarray(weight).view()
    if table.ndim < 2:
        raise ValueError(f"weight has shape {table.shape}, but must have at least two axes")
    if table.dtype.hasobject or not table.dtype.isnative:
        raise TypeError(
            f"weight is {table.dtype!r}, but must hold plain values in this machine's byte order"
        )
    if scales is not None:
        if precision != "int8":
            raise ValueError(f"precision is {precision!r}, but must be 'int8' to go with scales")
        arrays.require_dtype("weight", table, [np.int8])
        return Table(
            table, np.ascontiguousarray(arrays.float_weights("scales", scales, len(table)))
        )
    if precision == "f32" or (precision == "f16" and table.dtype == "f2" and table.flags.aligned):
        return Table(table)
    if precision == "int8" and table.dtype == np.int8:
        raise TypeError("weight is int8 already, so it needs scales, one for each row")
    arrays.require_dtype("weight", table, [np.float32, np.float64, np.float16])
    return _converted(library, table, precision)


def _bind(
    library: Library, general: Callable[..., Any], table: Table, as_floats: bool, negative: bool
) -> Callable[..., Any]:
    """The values are those that `templates/embedding/embedding_shim.c` lists."""
    values, scales = table
    word = next((word for word, kind in ELEMENTS.items() if values.dtype == kind), None)
    result = np.dtype(np.float32) if as_floats else values.dtype
    readable = as_floats and values.flags.aligned and (word != "int8" or scales is not None)
    precision = constant("precision", word, ELEMENTS) if readable and word else _AS_IT_IS
    address = 0 if scales is None else scales.ctypes.data
    fields = (id(values), values.itemsize, precision, address, negative, id(result))
    library.function("mg_embedding_check")
    return library.bind(
        general.__name__,
        general,
        None,
        (*fields, *map(id, (*MODES, int, np.int64))),
        keep=(table, result),
    )


def _run(
    run: Callable[..., Any], table: Table, lists: list[Array], out: object, *result: Any
) -> Any:
    """`result` is the output's type and shape. The table isn't copied if it is the output too."""
    if isinstance(out, np.ndarray) and any(
        part is not None and np.may_share_memory(part, out) for part in table
    ):
        arrays.checked_output("out", out, *result)[...] = run(*lists, None)
        return out
    return arrays.into_output(run, lists, out, *result)


def _lookup(library: Library, table: Table, as_floats: bool, negative: bool) -> Callable[..., Any]:
    rows, *row = table.values.shape
    dtype = np.float32 if as_floats else table.values.dtype

    def embedding(run: Callable[..., Any], ids: object, out: object = None) -> Any:
        ids = checked_ids(ids, rows, negative)
        return _run(run, table, [ids], out, dtype, (*ids.shape, *row))

    return _bind(library, embedding, table, as_floats, negative)


def _bag(library: Library, table: Table, negative: bool) -> Callable[..., Any]:
    rows, *row = table.values.shape

    def bag(
        run: Callable[..., Any],
        ids: object,
        offsets: object = None,
        mode: object = "sum",
        out: object = None,
    ) -> Any:
        if table.scales is None:
            arrays.require_dtype("a bag's table", table.values, [np.float32, np.float16])
        # The shim knows each mode by its identity.
        mode = MODES[MODES.index(choice("mode", mode, MODES))]
        ids = checked_ids(ids, rows, negative)
        offsets = checked_offsets(offsets, ids)
        if not table.values.flags.aligned:
            used = _bag(library, Table(table.values[ids.ravel()]), False)
            return used(np.arange(ids.size).reshape(ids.shape), offsets, mode, out)

        def add(ids: Array, *rest: Array | None) -> Any:
            starts = None if offsets is None else rest[0]
            return run(np.ascontiguousarray(ids), starts, mode, rest[-1])

        lists = [ids] if offsets is None else [ids, offsets]
        return _run(add, table, lists, out, np.float32, (len(lists[-1]), *row))

    return _bind(library, bag, table, True, negative)


class Embedding(Layer):
    """`table(ids, out=None)` is `weight[ids]`, for int32 or int64 ids of any shape.

    At the default precision, `weight` is used in place and keeps its element type. "f16" and "int8"
    store it in less memory and give float32. They use it in place too if it is float16 already, or
    int8 with `scales`, one for each row. With `negative_ids`, -1 is the last row.

    `table.bag(ids, offsets=None, mode="sum", out=None)` is the float32 "sum" or "mean" of each bag
    of rows. The bags are the rows of 2-D ids, or start at `offsets` in 1-D ones.
    """

    def __init__(
        self,
        weight: ArrayLike,
        precision: str = "f32",
        backend: str = "cpu",
        *,
        scales: ArrayLike | None = None,
        negative_ids: bool = False,
    ) -> None:
        opencl = wants_opencl(backend)
        self.precision = choice("precision", precision, ELEMENTS)
        table = _table(type(self)._library(), weight, precision, scales)
        self.bag: Callable[..., Any]
        self.weight = table.values.view()
        """The table as it is stored."""
        self.scales = None if table.scales is None else table.scales.view()
        if opencl:
            from mobilegemm.runtime.opencl.embedding import Embedding

            copy = Embedding(type(self)._library, table, precision != "f32", bool(negative_ids))
            self.__call__, self.bag = copy.lookup, copy.bag
            return
        library = type(self)._library()
        self.__call__ = _lookup(library, table, precision != "f32", bool(negative_ids))
        self.bag = _bag(library, table, bool(negative_ids))

    def __repr__(self) -> str:
        return f"Embedding(shape={self.weight.shape}, precision={self.precision!r})"
