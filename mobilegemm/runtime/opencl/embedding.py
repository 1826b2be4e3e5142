"""Embedding lookups and bags, with the table on the device."""

import math
from typing import Any

import numpy as np

from mobilegemm.layers.precisions import ELEMENTS
from mobilegemm.reference.embedding import Table
from mobilegemm.runtime import arrays
from mobilegemm.runtime.arrays import Array
from mobilegemm.runtime.embedding_rules import MODES, checked_ids, checked_offsets
from mobilegemm.runtime.layer import choice, constant
from mobilegemm.runtime.native import struct
from mobilegemm.runtime.opencl.device import Provider, device_of
from mobilegemm.runtime.opencl.tensor import Tensor, checked_output, on_host


def _list(values: Array, from_end: bool = False) -> Any:
    """`mg_ids` for a dense array, which must outlive it."""
    return struct("mg_ids")(values.ctypes.data, values.size, 1, values.itemsize == 8, from_end)


class Embedding:
    def __init__(self, provider: Provider, table: Table, as_floats: bool, negative: bool) -> None:
        self._device = device = device_of(provider)
        self._values = Tensor.upload(device, table.values)
        self._scales = None if table.scales is None else Tensor.upload(device, table.scales)
        self._as_floats, self._negative = as_floats, negative

    def _ids(self, ids: object) -> Array:
        return np.asarray(checked_ids(on_host(ids), len(self._values), self._negative), order="C")

    def _output(self, out: object, dtype: Any, leading: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        """The result, and where to write it first as a list of rows."""
        row = self._values.shape[1:]
        y = checked_output("out", out, self._device, dtype, (*leading, *row))
        return y, y.reshape(math.prod(leading), math.prod(row))

    @staticmethod
    def _finish(y: Tensor, rows: Tensor) -> Tensor:
        if not np.may_share_memory(y.layout, rows.layout):
            y.copy_from(rows.reshape(y.shape))
        return y

    def _expand(self, function: str, lists: list[Any], out: object, *leading: int) -> Tensor:
        y, rows = self._output(out, np.float32, leading)
        word = next(word for word, kind in ELEMENTS.items() if self._values.dtype == kind)
        columns, precision = rows.shape[1], constant("precision", word, ELEMENTS)
        table = struct("mg_cl_table")(
            self._values.view(), len(self._values), columns, columns, 1, precision
        )
        if self._scales is not None:
            table.scales = self._scales.view()
        self._device.run(function, table, *lists, rows.view(), *arrays.element_strides(rows.layout))
        return self._finish(y, rows)

    def lookup(self, ids: object, out: object = None) -> Tensor:
        ids = self._ids(ids)
        listed = _list(ids, self._negative)
        if self._as_floats:
            return self._expand("embedding_lookup", [listed], out, *ids.shape)
        y, rows = self._output(out, self._values.dtype, ids.shape)
        table = self._values.reshape(len(self._values), rows.shape[1])
        axes = np.array([table.shape, table.strides, rows.strides], np.int64)
        layout = struct("mg_gather_layout")(table.dtype.itemsize, 2, *(a.ctypes.data for a in axes))
        self._device.run("embedding_gather", layout, table.view(), listed, rows.view())
        return self._finish(y, rows)

    def bag(
        self, ids: object, offsets: object = None, mode: object = "sum", out: object = None
    ) -> Tensor:
        if self._scales is None:
            arrays.require_dtype("a bag's table", self._values.layout, [np.float32, np.float16])
        bags = struct("mg_bags")(mode=MODES.index(choice("mode", mode, MODES)))
        ids = self._ids(ids)
        starts = checked_offsets(on_host(offsets), ids)
        if starts is None:
            bags.offsets.count = len(ids)
        else:
            starts = np.ascontiguousarray(starts)
            bags.offsets = _list(starts)
        lists = [_list(ids, self._negative), bags]
        return self._expand("embedding_bag", lists, out, bags.offsets.count)
