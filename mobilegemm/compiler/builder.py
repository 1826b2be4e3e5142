"""Making a graph, one operator at a time. Whatever depends only on constants is computed at once."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mobilegemm.compiler import limits, views
from mobilegemm.compiler.affine import Affine, Loop, dense_strides, weighted_sum
from mobilegemm.compiler.expression import Buffer, Expr, Ref, literal, load, rewritten, total
from mobilegemm.compiler.functions import Combiner, identity
from mobilegemm.compiler.graph import Fold, Graph, Nest, copy
from mobilegemm.compiler.interpret import Memory, run_nest
from mobilegemm.compiler.limits import LimitError, UnsupportedError, require_size
from mobilegemm.compiler.tensor import FLOAT, TRUTH, Reader, Tensor, Value
from mobilegemm.spec.checks import Array

Point = tuple[Affine, ...]
"""A position along each axis."""
_INT32 = np.dtype(np.int32)
_SPARE_PIECES, _PIECES_FOR_EACH_BUFFER = 12, 4


def loops_over(shape: Sequence[int]) -> tuple[tuple[Loop, ...], Point]:
    loops = [Loop(int(extent)) for extent in shape]
    return tuple(loop for loop in loops if loop.extent > 1), tuple(loop.index for loop in loops)


def element(buffer: Buffer, point: Point) -> Ref:
    return Ref(buffer, weighted_sum(point, dense_strides(buffer.shape)))


def _computed_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind not in "fiub" or (dtype.kind == "u" and dtype.itemsize > 2):
        raise UnsupportedError(f"it computes on {dtype.name}, which is not supported")
    return FLOAT if dtype.kind == "f" else _INT32


class Builder:
    def __init__(self) -> None:
        self.node = ""
        """The name of the model's node that is being added."""
        self._graph = Graph((), (), ())
        self._nests: list[Nest] = []
        self._within: tuple[Loop, ...] = ()
        self._buffers: list[Buffer] = []
        self._firsts = [0]
        """The number of each buffer's first element, and then the next free number."""
        self._constants: dict[object, tuple[Array, Reader]] = {}
        self._numbered: dict[Buffer, int] = {}
        self._work = 0

    def graph(self) -> Graph:
        return replace(self._graph, nests=tuple(self._nests))

    def spend(self, work: int) -> None:
        self._work += work
        if self._work > limits.MOST_WORK:
            raise LimitError(
                f"folding its shapes and constants takes more than {limits.MOST_WORK:,} steps"
            )

    # ---- Buffers and their element numbers ----

    def temporary(self, shape: Sequence[int], dtype: DTypeLike) -> Buffer:
        require_size(shape)
        return Buffer(tuple(shape), _computed_type(np.dtype(dtype)))

    def _first(self, buffer: Buffer) -> int:
        if buffer not in self._numbered:
            self._numbered[buffer] = self._firsts[-1]
            self._buffers.append(buffer)
            self._firsts.append(self._firsts[-1] + buffer.size)
        return self._numbered[buffer]

    def _owners(self, numbers: Array) -> Array:
        return np.asarray(np.searchsorted(self._firsts, numbers, "right") - 1)

    def _owner(self, number: int) -> tuple[Buffer, int]:
        """The buffer that holds an element, and how far into it that is."""
        buffer = self._buffers[int(self._owners(np.array(number)))]
        return buffer, number - self._first(buffer)

    def tensor(self, buffer: Buffer, dtype: DTypeLike) -> Value:
        """All of a buffer."""
        if not buffer.size:
            return np.zeros(buffer.shape, dtype)
        self.spend(buffer.size)
        numbers = (self._first(buffer) + np.arange(buffer.size)).reshape(buffer.shape)
        kind = np.dtype(dtype)
        reader = Reader(buffer, 0, buffer.shape, dense_strides(buffer.shape))
        return Tensor(numbers, FLOAT if kind.kind == "f" else kind, reader)

    def _constant(self, array: Array) -> Reader:
        """An axis that only repeats its first element is not stored."""
        small = array.size == 1
        key = (array.dtype, array.shape, array.tobytes()) if small else id(array)
        if key not in self._constants:
            stored = array[(*(slice(None) if s else slice(1) for s in array.strides), ...)]
            if stored.size and stored.flat[0] == stored.flat[-1] == stored.min() == stored.max():
                stored = stored[(*[slice(1)] * array.ndim, ...)]
            buffer = Buffer(stored.shape, array.dtype, "constant", data=np.ravel(stored))
            steps = zip(dense_strides(stored.shape), stored.shape, strict=True)
            strides = tuple(stride * (extent > 1) for stride, extent in steps)
            self._constants[key] = array, Reader(buffer, 0, array.shape, strides)
        return self._constants[key][1]

    def _numbers(self, value: Value) -> Array:
        if isinstance(value, Tensor):
            return value.numbers
        require_size(value.shape)
        reader = self._constant(value)
        numbers = self._first(reader.buffer) + np.arange(reader.buffer.size)
        return np.broadcast_to(numbers.reshape(reader.buffer.shape), value.shape)

    # ---- Movement ----

    def move(self, rearrange: Callable[..., Any], *values: Value) -> Value:
        """Applies a NumPy function that only picks elements from its arguments."""
        tensors = [value for value in values if isinstance(value, Tensor)]
        moved = np.asarray(rearrange(*(map(self._numbers, values) if tensors else values)))
        require_size(moved.shape, limits.MOST_ELEMENTS if tensors else limits.MOST_WEIGHTS)
        self.spend(moved.size if moved.flags.owndata else 1)
        if not tensors:
            return moved
        if any((value.dtype.kind == "f") != (tensors[0].dtype == FLOAT) for value in values):
            raise TypeError("its operands mix floats and integers")
        dtype = tensors[0].dtype
        return Tensor(moved, dtype) if moved.size else np.zeros(moved.shape, dtype)

    def _copies(self, value: Value, into: Buffer) -> list[Nest]:
        """Nests that fill a buffer with a value of the same size."""
        if not value.size:
            return []
        if isinstance(value, Tensor):
            self.spend(value.size)
            sources = np.count_nonzero(np.bincount(self._owners(value.numbers).ravel()))
            most = _SPARE_PIECES + _PIECES_FOR_EACH_BUFFER * int(sources)
            found = views.pieces(value.numbers, self._owners, most)
            if found is None:
                value = self._gathered(value)
            else:
                return [self._piece(piece, into) for piece in found]
        loops, point = loops_over(value.shape)
        at = weighted_sum(point, dense_strides(value.shape))
        return [Nest(loops, Ref(into, at), self.read(value)(*point), nodes=(self.node,))]

    def _piece(self, piece: views.Piece, into: Buffer) -> Nest:
        loops, sources, places = list[Loop](), list[int](), list[int]()
        for runs, step in zip(piece.source.axes, piece.place.strides, strict=True):
            loops += (Loop(run.extent) for run in runs)
            sources += (run.stride for run in runs)
            within = dense_strides([run.extent for run in runs])
            places += (stride * step // piece.place.itemsize for stride in within)
        point, (buffer, offset) = [loop.index for loop in loops], self._owner(piece.source.first)
        source = Ref(buffer, weighted_sum(point, sources) + offset)
        out = Ref(into, weighted_sum(point, places) + int(piece.place.flat[0]))
        nest = copy(loops, out, source, (self.node,))
        if buffer.data is not None and buffer.size == 1:
            return replace(nest, value=literal(buffer.data[0], buffer.integer))
        return nest

    def _gathered(self, value: Tensor) -> Value:
        """Elements in no regular order are fetched through a table of their places."""
        used, which = np.unique(self._owners(value.numbers), return_inverse=True)
        buffers = [self._buffers[index] for index in used]
        joined = np.concatenate([self._first(x) + np.arange(x.size) for x in buffers])
        moves = np.cumsum([0, *(x.size for x in buffers)])[:-1] - np.array(self._firsts)[used]
        table = self.read((value.numbers + moves[which]).astype(np.int32))
        source = self.dense(Tensor(joined, value.dtype))
        return self.compute(
            value.shape, lambda *at: load(Ref(source, Affine()), table(*at)), value.dtype
        )

    def copied(self, value: Value) -> Buffer:
        """A new buffer that holds the value."""
        buffer = self.temporary(value.shape, value.dtype)
        for nest in self._copies(value, buffer):
            self.add(nest)
        return buffer

    def dense(self, value: Value) -> Buffer:
        """A buffer that holds just the value's elements, in order."""
        reader = self.read(value)
        steps = zip(reader.shape, reader.strides, dense_strides(value.shape), strict=True)
        if reader.buffer.size == value.size and all(n == 1 or a == b for n, a, b in steps):
            return reader.buffer
        if isinstance(value, Tensor):
            return self.copied(value)
        return Buffer(value.shape, value.dtype, "constant", data=np.ravel(value))

    def read(self, value: Value) -> Reader:
        if not isinstance(value, Tensor):
            return self._constant(value)
        if value.reader is None:
            view = views.fit(value.numbers, self._owners)
            if view and all(len(runs) <= 1 for runs in view.axes):
                strides = tuple(runs[0].stride if runs else 0 for runs in view.axes)
                value.reader = Reader(*self._owner(view.first), value.shape, strides)
            else:
                buffer = self.copied(value)
                value.reader = Reader(buffer, 0, value.shape, dense_strides(value.shape))
        return value.reader

    # ---- Computing ----

    def add(self, nest: Nest) -> None:
        """Adds a nest as it is, to run when the model does."""
        if len(self._nests) >= limits.MOST_NESTS:
            raise LimitError(f"it needs more than {limits.MOST_NESTS:,} loop nests")
        for x in nest.parts:
            data = x.data.buffer.data if x.op == "load" else None
            numbers = np.array(x.data, object) if x.op == "literal" else data
            if not x.integer or numbers is None:
                continue
            if int(numbers.min()) < -(2**31) or int(numbers.max()) >= 2**31:
                raise UnsupportedError("it computes with an integer that needs more than 32 bits")
        self._nests.append(replace(nest, within=self._within, nodes=(self.node,)))

    def _result(self, nest: Nest, dtype: DTypeLike | None) -> Value:
        """Takes a nest whose `out` has only the right shape."""
        shape = nest.out.buffer.shape
        kind = np.dtype(dtype or (np.int64 if nest.value.integer else np.float32))
        varying = any(
            x.op == "position" and set(x.data.loops) & set(self._within) for x in nest.parts
        )
        if varying or any(x.data.buffer.data is None for x in nest.loads):
            require_size(shape)
            buffer = self.temporary(shape, kind)
            self.add(replace(nest, out=Ref(buffer, nest.out.at)))
            return self.tensor(buffer, kind)
        terms = nest.points * max(nest.depth, 1)
        self.spend(terms // 16 if nest.is_product else terms * len(nest.parts) // 4)
        require_size([nest.points if nest.is_product else terms], limits.MOST_WEIGHTS)
        memory: Memory = {nest.out.buffer: np.zeros(math.prod(shape), kind)}
        run_nest(nest, memory)
        return memory[nest.out.buffer].reshape(shape)

    def compute(
        self, shape: Sequence[int], formula: Callable[..., Expr], dtype: DTypeLike | None = None
    ) -> Value:
        """`formula` takes a position along each axis."""
        return self.fold("add", shape, None, lambda at, _: formula(*at), dtype=dtype)

    def fold(
        self,
        combiner: Combiner,
        shape: Sequence[int],
        over: Sequence[int] | None,
        term: Callable[[Point, Point], Expr],
        finish: Callable[[Expr, Point], Expr] = lambda total, at: total,
        dtype: DTypeLike | None = None,
    ) -> Value:
        """At each point of `shape`, combines the terms at all points of `over`, and finishes that."""
        require_size(shape, limits.MOST_WEIGHTS)
        if 0 in shape:
            return np.zeros(shape, dtype or FLOAT)
        (loops, at), (inner, across) = loops_over(shape), loops_over(over or ())
        out, fold = element(Buffer(tuple(shape), FLOAT), at), None
        if over and 0 in over:
            integer = np.dtype(dtype or FLOAT).kind != "f"
            value = finish(literal(identity(combiner, integer), integer), at)
        else:
            each = term(at, across)
            value = finish(total(each.integer), at)
            if inner:
                fold = Fold(combiner, inner, each)
            else:
                value = rewritten(value, lambda x: each if x.op == "total" else x)
        return self._result(Nest(loops, out, value, fold), dtype)

    def map(
        self, formula: Callable[..., Expr], *values: Value, dtype: DTypeLike | None = None
    ) -> Value:
        """Applies a formula to the elements of values that broadcast. The first gives the type."""
        shape = np.broadcast_shapes(*(value.shape for value in values))
        readers = [self.read(value) for value in values]
        return self.compute(
            shape,
            lambda *at: formula(*(reader.broadcast(*at) for reader in readers)),
            dtype or values[0].dtype,
        )

    def require(self, holds: Callable[..., Expr], *values: Value) -> None:
        """Makes a call fail with MG_ERROR_INDEX unless a condition holds for every element."""
        broken = self.map(lambda *x: ~holds(*x), *values, dtype=TRUTH)
        if not isinstance(broken, Tensor):
            if broken.any():
                raise ValueError("an index is out of range")
            return
        loops, at = loops_over(broken.shape)
        out, each = Ref(Buffer((), _INT32, "fault"), Affine()), self.read(broken)(*at)
        fold = Fold("max", loops, each) if loops else None
        self.add(Nest((), out, total(integer=True) if loops else each, fold))

    @contextmanager
    def repeated(self, count: int) -> Iterator[Affine]:
        """What is added meanwhile runs so many times, in order. Gives the counter."""
        loop, around = Loop(count), self._within
        self._within = (*around, loop)
        try:
            yield loop.index
        finally:
            self._within = around

    # ---- The model's own arguments ----

    def input(self, name: str, shape: Sequence[int], dtype: DTypeLike) -> Value:
        kind, internal = np.dtype(dtype), self.temporary(shape, dtype).dtype
        buffer = Buffer(tuple(shape), FLOAT if kind.kind == "f" else kind, "input", name)
        self._graph = replace(self._graph, inputs=(*self._graph.inputs, buffer))
        value = self.tensor(buffer, kind)
        if buffer.dtype == internal:
            return value
        # A load clamps a wider integer to 32 bits, so one that didn't fit is now at either end.
        value = self.map(lambda x: x, value)
        if kind.itemsize > internal.itemsize:
            self.require(lambda x: (x > -(2**31)) & (x < 2**31 - 1), value)
        return value

    def output(self, name: str, value: Value) -> None:
        _computed_type(value.dtype)
        require_size(value.shape)
        buffer = Buffer(
            value.shape, FLOAT if value.dtype.kind == "f" else value.dtype, "output", name
        )
        self._graph = replace(self._graph, outputs=(*self._graph.outputs, buffer))
        for nest in self._copies(value, buffer):
            self.add(nest)

    def state(self, name: str, shape: Sequence[int], dtype: DTypeLike) -> tuple[Buffer, Value]:
        """A value that starts as zeros, and its buffer, which `update` must be given."""
        kept, kind = replace(self.temporary(shape, dtype), role="state"), np.dtype(dtype)
        seen = Buffer(kept.shape, FLOAT if kind.kind == "f" else kind, "output", name)
        loops, at = loops_over(shape)
        shown = (copy(loops, element(seen, at), element(kept, at)),) if kept.size else ()
        graph = self._graph
        self._graph = replace(
            graph, states=(*graph.states, seen), state_views=(*graph.state_views, *shown)
        )
        return kept, self.tensor(kept, kind)

    def update(self, state: Buffer, value: Value) -> None:
        """Gives a state its value for the next call."""
        updates = self._copies(value, state)
        self._graph = replace(self._graph, updates=(*self._graph.updates, *updates))
