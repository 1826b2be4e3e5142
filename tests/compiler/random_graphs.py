"""Seeded random graphs: mostly chains of movement around computing operators, some with states.

onnxruntime runs each node as it is added. That gives the shapes for the next, and turns away the
nodes that their opset lacks.
"""

import math
import re

import numpy as np
import onnx

from compiler.running import on_onnxruntime
from compiler.sketch import Sketch, model_of

SIZES = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 65)
MOVES, COMPUTATIONS = [], []
_ON_FLOATS = "Resize|Gemm|L2|LogSum|Erf|Cast"
"""onnxruntime takes integers in these too, or they give floats."""


class UnsuitableError(Exception):
    pass


def require(holds):
    if not holds:
        raise UnsuitableError


class RandomGraph(Sketch):
    """One seed in eight gives a graph of integers or truth values."""

    def __init__(self, seed, most=600):
        """`most` bounds an input's elements, and a few times that any other value's."""
        self.rng, self.most, self.values = np.random.default_rng(seed), most, {}
        types = ("int64", "int64", "int32", "int16", "int8", "uint8", "bool")
        self.dtype = np.dtype(self.one_of(*types) if seed % 8 == 7 else "float32")
        super().__init__(self.one_of(*range(7, 24), *[18, 21, 23] * 4))
        self._open_states, self.pool = [], [self.fresh(self.drawn_shape())]
        wanted = self.between(3, 16)
        while len(self.pool) < wanted:
            self._attempt(self.one_of(*(MOVES if self.chance(0.58) else COMPUTATIONS)))
        for state in self._open_states:
            self._close(state)

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def one_of(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, share=0.5):
        return self.rng.random() < share

    def drawn(self, *shape, scale=1.0):
        if self.dtype.kind != "f":
            return np.asarray(self.rng.integers(-2, 3, shape)).astype(self.dtype)
        return np.asarray(self.rng.standard_normal(shape) * scale, np.float32)

    def size(self):
        return self.one_of(*SIZES) * (self.between(1, 5) if self.most > 5000 else 1)

    def drawn_shape(self):
        while True:
            shape = [self.size() for _ in range(self.one_of(1, 2, 2, 3, 3, 3, 4, 4, 4))]
            if self.most // 40 <= math.prod(shape) <= self.most:
                return shape

    def shape(self, name):
        return list(self.values[name].shape)

    def axis(self, name):
        return self.between(0, self.values[name].ndim - 1)

    def input(self, name, example):
        self.values[name] = example
        return super().input(name, example)

    def fresh(self, shape):
        return self.input(f"x{len(self.inputs)}", self.drawn(*shape))

    def state(self, shape):
        return self.input(f"s{len(self.inputs)}", self.drawn(*shape))

    def ids(self, extent, *shape):
        """Constant ones, or ones that depend on an input."""
        if self.chance():
            return self.rng.integers(-extent * (self.opset > 10), extent, shape)
        return self.add("ArgMax", self.fresh([*shape, extent]), axis=len(shape), keepdims=0)

    def other(self, shape):
        """A weight, an input, a state or an earlier value, of this shape."""
        way = self.rng.random()
        if way < 0.3:
            return self.drawn(*shape)
        if way < 0.4:
            return self.fresh(shape)
        if way < 0.55:
            self._open_states.append(self.state(shape))
            return self._open_states[-1]
        return self.fitted(self.one_of(*self.pool), shape)

    def fitted(self, x, shape):
        """Some of a value's elements, in this shape."""
        if self.shape(x) == list(shape):
            return x
        wanted, size = math.prod(shape), self.values[x].size
        x = self.add("Reshape", x, [-1])
        if size < wanted:
            x = self.add("Tile", x, [-(-wanted // size)])
        first = self.one_of(0, self.values[x].size - wanted)
        x = self.add("Slice", x, starts=[first], ends=[first + wanted])
        return self.add("Reshape", x, np.array(shape, np.int64))

    def add(self, operator, *arguments, **parameters):
        require(onnx.defs.has(operator, self.opset))
        require(self.dtype.kind == "f" or not re.search(_ON_FLOATS, operator))
        names = super().add(operator, *arguments, **parameters)
        node = self.nodes[-1]
        inputs = {x: self.values[x] for x in node.input if x in self.values}
        weights = {x: self.weights[x] for x in node.input if x in self.weights}
        try:
            model = model_of([node], inputs, node.output, weights, self.opset, {})
            results = on_onnxruntime(model, inputs)
        except Exception:  # onnxruntime's errors have no other common base
            raise UnsuitableError from None
        for x in results.values():
            require(0 < x.size <= 8 * self.most and x.ndim <= 6 and np.abs(x).max() < 1e3)
        self.values |= results
        return names

    def _attempt(self, step):
        parts = ("nodes", "inputs", "weights", "states", "values", "_open_states")
        before = {part: getattr(self, part).copy() for part in parts}
        try:
            y = step(self, self.pool[-1] if self.chance(0.8) else self.one_of(*self.pool))
            require(self.values[y].ndim and self.values[y].any())
            self.pool.append(y)
        except UnsuitableError:
            vars(self).update(before)

    def _close(self, state):
        """Feeds it from any value. One that may depend on it is kept from growing."""
        from_input = self.chance(0.3) or self.dtype.kind != "f"
        source = self.one_of(*(self.inputs if from_input else self.pool))
        try:
            source = source if source in self.inputs else self.add("Tanh", source)
            source = self.fitted(source, self.shape(state))
        except UnsuitableError:
            source = state
        self.states[state] = Sketch.add(self, "Identity", source)

    def file(self, path):
        read = {name for node in self.nodes for name in node.input}
        ends = [x for x in self.pool[1:] if x not in read or self.chance(0.1)]
        return self.save(path, list(dict.fromkeys([self.pool[-1], *ends, *self.states.values()])))

    def frames(self, count):
        inputs = {name: x for name, x in self.inputs.items() if name not in self.states}
        return [{name: self.drawn(*x.shape) for name, x in inputs.items()} for _ in range(count)]


def moves(weight):
    return lambda step: MOVES.extend([step] * weight) or step


def computes(weight):
    return lambda step: COMPUTATIONS.extend([step] * weight) or step


@moves(5)
def transpose(g, x):
    return g.add("Transpose", x, perm=g.rng.permutation(len(g.shape(x))).tolist())


@moves(5)
def reshape(g, x):
    shape, rest = [], g.values[x].size
    for _ in range(g.between(0, 3)):
        shape.append(g.one_of(*(n for n in range(1, min(rest, 200) + 1) if rest % n == 0)))
        rest //= shape[-1]
    return g.add("Reshape", x, [*shape, -1])


@moves(2)
def change_rank(g, x):
    operator, axis = g.one_of("Squeeze", "Unsqueeze", "Flatten"), g.axis(x)
    return g.add(operator, x, **({"axis": axis} if operator == "Flatten" else {"axes": [axis]}))


@moves(4)
def slice_(g, x):
    axis = g.axis(x)
    length, step = g.shape(x)[axis], g.one_of(1, 1, 1, 2, 3, -1, -1, -2)
    first, last = g.between(0, length // 3), length - 1 - g.between(0, length // 3)
    if step == 1:
        return g.add("Slice", x, starts=[first], ends=[last + 1], axes=[axis])
    start, end = (first, last + 1) if step > 0 else (last, first - 1 - length)
    return g.add("Slice", x, starts=[start], ends=[end], axes=[axis], steps=[step])


@moves(2)
def split(g, x):
    axis = g.axis(x)
    first = g.between(1, g.shape(x)[axis])
    parts = g.add("Split", x, to_=2, axis=axis, split=[first, g.shape(x)[axis] - first])
    return g.add("Concat", *parts[::-1], axis=axis) if g.chance() else g.one_of(*parts)


@moves(4)
def concat(g, x):
    axis, shape = g.axis(x), g.shape(x)
    lengths = [g.one_of(1, 2, 3, shape[axis]) for _ in range(g.between(1, 2))]
    parts = [g.other([*shape[:axis], n, *shape[axis + 1 :]]) for n in lengths]
    parts.insert(g.between(0, len(parts)), x)
    return g.add("Concat", *parts, axis=axis)


@moves(3)
def history(g, x):
    """A state that holds the latest frames along an axis, at either end."""
    axis, shape, kept = g.axis(x), g.shape(x), g.between(1, 6)
    past, way = g.state([*shape[:axis], kept, *shape[axis + 1 :]]), g.one_of(1, 1, -1)
    whole, first = g.add("Concat", *[past, x][::way], axis=axis), shape[axis] * (way > 0)
    g.states[past] = g.add("Slice", whole, starts=[first], ends=[first + kept], axes=[axis])
    return whole


@moves(1)
def packed_histories(g, x):
    """Two layers' histories in one state."""
    shape, kept = g.shape(x), g.between(1, 3)
    state, updated = g.state([2, kept, *shape]), []
    for layer in range(2):
        frames = g.add("Gather", state, layer), g.add("Unsqueeze", x, axes=[0])
        whole = g.add("Concat", *frames, axis=0)
        x = g.add("ReduceMean", g.add("Tanh", whole), axes=[0], keepdims=0)
        updated.append(g.add("Slice", whole, starts=[1], ends=[kept + 1]))
    joined = g.add("Concat", *updated[:: g.one_of(1, 1, -1)], axis=0)
    g.states[state] = g.add("Reshape", joined, g.shape(state))
    return x


@moves(3)
def pad(g, x):
    pads = [g.one_of(0, 0, 0, 1, 2, 3) for _ in 2 * g.shape(x)]
    mode = g.one_of("constant", "constant", "constant", "reflect", "edge", "wrap")
    require(mode != "wrap" or g.opset >= 19)
    require(mode == "constant" or all(p < n for p, n in zip(pads, 2 * g.shape(x), strict=True)))
    fill = {"value" if g.opset < 11 else "constant_value": g.one_of(0.0, 0.0, 1.5)}
    return g.add("Pad", x, pads=pads, mode=mode, **fill)


@moves(2)
def repeat(g, x):
    if g.chance():
        return g.add("Tile", x, [g.one_of(1, 1, 2, 3) for _ in g.shape(x)])
    return g.add("Expand", x, [g.between(1, 5) if n == 1 else n for n in [1, *g.shape(x)]])


@moves(3)
def gather(g, x):
    axis, shape = g.axis(x), g.shape(x)
    if g.chance(0.7):
        counts = [g.between(1, 9) for _ in range(g.between(0, 2))]
        return g.add("Gather", x, g.ids(shape[axis], *counts), axis=axis)
    ids = g.ids(shape[axis], *shape[:axis], g.between(1, 5), *shape[axis + 1 :])
    return g.add("GatherElements", x, ids, axis=axis)


@moves(2)
def scatter(g, x):
    shape, reduction = g.shape(x), g.one_of("none", "none", "add", "max")
    count, axis = 1 if reduction == "none" else g.between(1, 4), g.axis(x)
    how = {} if reduction == "none" else {"reduction": reduction}
    if g.chance():
        return g.add("ScatterND", x, g.ids(shape[0], count, 1), g.other([count, *shape[1:]]), **how)
    some = [*shape[:axis], count, *shape[axis + 1 :]]
    return g.add("ScatterElements", x, g.ids(shape[axis], *some), g.other(some), axis=axis, **how)


@moves(2)
def rearrange(g, x):
    way = g.between(0, 3)
    if way < 2:
        return g.add(["DepthToSpace", "SpaceToDepth"][way], x, blocksize=g.between(2, 3))
    if way == 2:
        return g.add("Trilu", x, g.between(-1, 1), upper=g.between(0, 1))
    scales = [1.0, 1.0, *(g.one_of(1.0, 2.0, 0.5, 4.0) for _ in g.shape(x)[2:])]
    require(g.opset > 10 and all(n * s % 1 == 0 for n, s in zip(g.shape(x), scales, strict=False)))
    return g.add("Resize", x, np.zeros(0, "f"), scales, mode=g.one_of("nearest", "linear"))


@computes(5)
def activation(g, x):
    names = """Relu Relu Relu Tanh Sigmoid Neg Abs LeakyRelu Elu Selu HardSigmoid Softplus Softsign
               HardSwish Gelu Mish Erf Atan Clip"""
    operator = g.one_of(*names.split())
    return g.add(operator, x, **({"min": -0.5, "max": 1.5} if operator == "Clip" else {}))


@computes(7)
def arithmetic(g, x):
    shape = [n if g.chance(0.75) else 1 for n in g.shape(x)][g.one_of(0, 0, g.axis(x)) :]
    y, operator = g.other(shape), g.one_of("Add", "Add", "Mul", "Mul", "Sub", "Max", "Min", "Div")
    if operator == "Div":
        return g.add("Div", x, g.add("Add", g.add("Abs", y), 1.0))
    return g.add(operator, *[x, y][:: g.one_of(1, -1)])


@computes(1)
def choose(g, x):
    truth = g.add("Less", g.fresh([n if g.chance() else 1 for n in g.shape(x)]), 0.25)
    if g.chance():
        return g.add("Where", truth, x, g.other(g.shape(x)))
    return g.add("Mul", x, g.add("Cast", g.add("Not", truth), to=1))


@computes(1)
def gated(g, x):
    return g.add("Mul", x, g.add("Sigmoid", x))


@computes(6)
def product(g, x):
    shape, width = g.shape(x), g.size()
    batch = shape[:-2] if g.chance(0.3) else []
    if len(shape) == 2 and g.chance(0.4):
        weight = g.drawn(width, shape[1], scale=shape[1] ** -0.5)
        return g.add("Gemm", x, weight, g.other([width]), transB=1, alpha=g.one_of(1.0, 0.5))
    if len(shape) > 1 and g.chance(0.25):
        return g.add("MatMul", g.other([*batch, width, shape[-2]]), x)
    if g.chance(0.3):
        return g.add("MatMul", x, g.other([*batch, shape[-1], width]))
    weight = g.drawn(*batch, shape[-1], width, scale=shape[-1] ** -0.5)
    if g.chance(0.3):  # a band, as in a filter bank
        rows, columns = np.ogrid[0 : 1 : shape[-1] * 1j, 0 : 1 : width * 1j]
        weight *= abs(rows - columns) < 0.15
    return g.add("MatMul", x, weight)


def _window(g, x):
    space = g.shape(x)[2:]
    require(1 <= len(space) <= 2)
    kernel = [g.one_of(1, 1, 2, 3, 3, 5) for _ in space]
    pads = [g.between(0, taps - 1) for taps in 2 * kernel]
    return {"kernel_shape": kernel, "pads": pads, "strides": [g.one_of(1, 1, 2, 3) for _ in space]}


@computes(12)
def convolution(g, x):
    window = _window(g, x)
    channels, kernel = g.shape(x)[1], window["kernel_shape"]
    groups = g.one_of(1, 1, channels, g.one_of(*(n for n in range(1, 9) if channels % n == 0)))
    each = g.one_of(1, 1, 2) if groups == channels > 1 else g.size()
    window |= {"group": groups, "dilations": [g.one_of(1, 1, 2, 3) for _ in kernel]}
    scale = (channels // groups * math.prod(kernel)) ** -0.5
    bias = [g.drawn(groups * each)] * g.between(0, 1)
    if g.chance(0.3):
        extra = [g.between(0, stride - 1) for stride in window["strides"]]
        weight = g.drawn(channels, each, *kernel, scale=scale)
        return g.add("ConvTranspose", x, weight, *bias, output_padding=extra, **window)
    _require_fit(g, x, window)
    weight = g.drawn(groups * each, channels // groups, *kernel, scale=scale)
    return g.add("Conv", x, weight, *bias, **window)


def _require_fit(g, x, window):
    """onnxruntime rounds a negative count of outputs up to one."""
    rank = len(window["strides"])
    for axis, step in enumerate(window.get("dilations", [1] * rank)):
        length = g.shape(x)[2 + axis] + sum(window["pads"][axis::rank])
        require(length > (window["kernel_shape"][axis] - 1) * step)


@computes(3)
def pool(g, x):
    window = _window(g, x)
    _require_fit(g, x, window)
    if g.chance():
        return g.add("MaxPool", x, **window)
    return g.add("AveragePool", x, count_include_pad=g.between(0, 1), **window)


@computes(4)
def reduction(g, x):
    kind = g.one_of("Sum", "Mean", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp")
    axes = sorted({g.axis(x) for _ in range(g.between(1, 2))})
    return g.add(f"Reduce{kind}", x, axes=axes, keepdims=g.between(0, 1))


@computes(2)
def ordered(g, x):
    axis = g.axis(x)
    if g.chance():
        return g.add("CumSum", x, axis, reverse=g.between(0, 1), exclusive=g.between(0, 1))
    count = g.between(1, min(g.shape(x)[axis], 4))
    return g.add("TopK", x, [count], to_=2, axis=axis)[0]


@computes(4)
def normalization(g, x):
    shape, axis, way = g.shape(x), g.axis(x), g.between(0, 3)
    if way == 0:
        return g.add(g.one_of("Softmax", "Softmax", "LogSoftmax"), x, axis=axis)
    if way == 1:
        terms = (g.drawn(*shape[axis:]) for _ in range(2))
        return g.add("LayerNormalization", x, *terms, axis=axis, epsilon=0.1)
    terms = [g.drawn(*shape[1:2]) for _ in range(3)]
    if way == 2:
        return g.add("InstanceNormalization", x, *terms[:2], epsilon=0.1)
    require(len(shape) > 1)
    return g.add("BatchNormalization", x, *terms, abs(g.drawn(shape[1])) + 0.5)


@computes(7)
def recurrent(g, x):
    require(len(g.shape(x)) == 3 and g.shape(x)[0] <= 17)
    (frames, batch, inputs), units = g.shape(x), g.one_of(1, 3, 4, 4, 8, 13, 16, 20, 33)
    operator, gates = g.one_of(("GRU", 3), ("GRU", 3), ("LSTM", 4), ("LSTM", 4), ("RNN", 1))
    direction = g.one_of("forward", "forward", "reverse", "bidirectional")
    sides, count = 1 + (direction == "bidirectional"), 1 + (operator == "LSTM")
    weights = [g.drawn(sides, gates * units, n, scale=0.7 * n**-0.5) for n in (inputs, units)]
    weights.append(g.drawn(sides, 2 * gates * units, scale=0.3))
    lengths = g.rng.integers(1, frames + 1, batch, np.int32) if g.chance(0.2) else ""
    kept = g.chance()
    start = [(g.state if kept else g.other)([sides, batch, units]) for _ in range(count)]
    more = {"clip": 1.5} if g.chance(0.2) else {}
    if operator == "GRU":
        more["linear_before_reset"] = g.between(0, 1)
    if operator == "LSTM":
        more |= {"P": g.drawn(sides, 3 * units, scale=0.3)} if g.chance(0.3) else {}
        more["input_forget"] = int(g.chance(0.2))
    y, *last = g.add(
        *(operator, x, *weights, lengths, *start),
        **{"to_": 1 + count, "hidden_size": units, "direction": direction, **more},
    )
    if kept:
        g.states |= dict(zip(start, last, strict=True))
    return y if kept else g.one_of(y, y, *last)


@computes(1)
def spectrum(g, x):
    require(g.opset >= 17 and len(g.shape(x)) > 1)
    signal = g.add("Unsqueeze", x, axes=[-1])
    # onnxruntime loses three digits at other lengths.
    require(all(n & (n - 1) == 0 for n in g.shape(x)[1:]))
    return g.add("DFT", signal, axis=g.between(1, len(g.shape(x)) - 1), onesided=g.between(0, 1))
