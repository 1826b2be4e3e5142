"""A number that depends on the run-time sizes, as C."""

from collections.abc import Sequence

import numpy as np

from mobilegemm.codegen.model.lines import sum_text
from mobilegemm.compiler.graph import GivenSize
from mobilegemm.compiler.sizes import Extent, Size
from mobilegemm.errors import InputError
from mobilegemm.user_input.arguments import Array

_MOST_LISTED = 1 << 16
_PERIODS_TRIED = 64


def _period(values: Array) -> int:
    """The fewest steps after which the differences repeat, or else the whole length."""
    steps = np.diff(values)
    changes = np.flatnonzero(steps[1:] != steps[:-1])
    periods = (int(at - changes[0]) for at in changes[1:_PERIODS_TRIED])
    return next((p for p in periods if (steps[p:] == steps[:-p]).all()), len(values))


class SizeWriter:
    """Finds a formula that gives a size's whole table, or else lists the table in the C."""

    def __init__(self) -> None:
        self.lists: dict[tuple[int, ...], str] = {}
        """The arrays that the formulas need, with their names."""

    def _listed(self, values: Array, index: str) -> str:
        if values.size > _MOST_LISTED:
            raise InputError(
                f"a shape follows no simple rule over more than {_MOST_LISTED:,} run-time sizes; "
                "give --shape narrower ranges"
            )
        name = self.lists.setdefault(tuple(values.ravel().tolist()), f"by_size{len(self.lists)}")
        return f"{name}[{index}]"

    def _stepped(self, values: Array, index: str) -> str:
        """Of one size. A strided convolution's length, for example, goes up once in each period."""
        period = _period(values)
        if period == len(values):
            return self._listed(values, index)
        first, rise = int(values[0]), int(values[period] - values[0])
        shift = int(np.count_nonzero(values[:period] != first))
        if (values == first + (np.arange(len(values)) + shift) // period * rise).all():
            return sum_text("0", {f"(({index} + {shift}) / {period})": rise}, first)
        return sum_text(
            self._listed(values[:period], f"{index} % {period}"), {f"({index} / {period})": rise}, 0
        )

    def text(self, number: Extent, given: Sequence[GivenSize]) -> str:
        """In terms of an array `sizes`."""
        if not isinstance(number, Size):
            return str(number)
        table, first = number.table, int(number.table.flat[0])
        axes = [axis for axis, extent in enumerate(table.shape) if extent > 1]
        indices = {}
        for axis in axes:
            start, step = given[axis].allowed.start, given[axis].allowed.step
            indices[axis] = (
                f"(sizes[{axis}] - {start})"
                if step == 1
                else f"((sizes[{axis}] - {start}) / {step})"
            )
        slopes = {axis: int(np.diff(table, axis=axis).flat[0]) for axis in axes}
        if all((np.diff(table, axis=axis) == slope).all() for axis, slope in slopes.items()):
            plain = [axis for axis in axes if given[axis].allowed.step == 1]
            first -= sum(slopes[axis] * given[axis].allowed.start for axis in plain)
            names = indices | {axis: f"sizes[{axis}]" for axis in plain}
            return sum_text("0", {names[axis]: slope for axis, slope in slopes.items()}, first)
        if len(axes) == 1:
            return self._stepped(table.ravel(), indices[axes[0]])
        strides = np.empty(table.shape, np.int8).strides
        return self._listed(
            table, sum_text("0", {indices[axis]: strides[axis] for axis in axes}, 0)
        )
