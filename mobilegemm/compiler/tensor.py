"""The values that a front end works with."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from mobilegemm.compiler.affine import Index, weighted_sum
from mobilegemm.compiler.expression import Buffer, Expr, Ref, literal, load
from mobilegemm.spec.checks import Array

FLOAT, INTEGER, TRUTH = np.dtype(np.float32), np.dtype(np.int64), np.dtype(np.bool_)


@dataclass(eq=False)
class Tensor:
    """A value that depends on the model's inputs, as the numbers of the elements that hold it."""

    numbers: Array
    dtype: np.dtype[Any]
    """The model's own type. Every integer is computed in 32 bits."""
    reader: Reader | None = None
    """Kept from the first read, so that an awkward view is copied only once."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.numbers.shape

    @property
    def ndim(self) -> int:
        return self.numbers.ndim

    @property
    def size(self) -> int:
        return self.numbers.size


Value = Tensor | Array
"""An array is a constant."""


@dataclass(frozen=True)
class Reader:
    """Gives the formula for an element of a value, from its position along each axis."""

    buffer: Buffer
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def ref(self, *index: Index) -> Ref:
        """Refusing every position outside the shape is what keeps generated code in bounds."""
        for at, extent in zip(index, self.shape, strict=True):
            span = weighted_sum([at], [1])
            if span.least < 0 or span.most >= extent:
                raise ValueError(f"it reads outside an operand of shape {list(self.shape)}")
        return Ref(self.buffer, weighted_sum([self.offset, *index], [1, *self.strides]))

    def __call__(self, *index: Index) -> Expr:
        ref, data = self.ref(*index), self.buffer.data
        # Other numbers stay in memory, so that layers which differ only in those share their code.
        if data is not None and data.size == 1 and (self.buffer.integer or data[0] in (0, 1)):
            return literal(data[0], self.buffer.integer)
        return load(ref)

    def broadcast(self, *index: Index) -> Expr:
        """By NumPy's rules."""
        own = index[len(index) - len(self.shape) :]
        return self(*(at if extent > 1 else 0 for at, extent in zip(own, self.shape, strict=True)))
