"""Whole models, spelled as TensorFlow's converter does."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from support import normal

from compiler.tflite.sketch import Q, Sketch, options

INPUTS, UNITS = 6, 20


def dense(g, x, weights):
    return g.add("FULLY_CONNECTED", x, weights, None, how=options("FullyConnected"))


def gru_step(g, frame, h):
    sums = dense(g, frame, normal(3 * UNITS, INPUTS)), dense(g, h, normal(3 * UNITS, UNITS) / 4)
    thirds = {"to": np.float32, "count": 3, "how": options("Split", numSplits=3)}
    (xz, xr, xc), (hz, hr, hc) = (g.add("SPLIT", 1, x, **thirds) for x in sums)
    z, r = (g.add("LOGISTIC", g.add("ADD", *pair)) for pair in ((xz, hz), (xr, hr)))
    new = g.add("TANH", g.add("ADD", xc, g.add("MUL", r, hc)))
    return g.add("ADD", g.add("MUL", z, h), g.add("MUL", g.add("SUB", 1.0, z), new))


def _joined(g, *parts):
    return g.add("CONCATENATION", *parts, how=options("Concatenation"))


def by_slices(g, rows, t, item):
    def place(row, rest):
        return _joined(g, g.add("RESHAPE", row, [1]), [rest] * 2)

    before = g.add("SLICE", rows, [0] * 3, place(t, -1))
    return _joined(g, before, item, g.add("SLICE", rows, place(g.add("ADD", t, 1), 0), [-1] * 3))


def by_update(g, rows, t, item):
    return g.add("DYNAMIC_UPDATE_SLICE", rows, item, _joined(g, g.add("RESHAPE", t, [1]), [0, 0]))


def gathered(g, frames, t):
    return g.add("GATHER", frames, t, how=options("Gather"))


def sliced(g, frames, t):
    start = _joined(g, g.add("RESHAPE", t, [1]), [0, 0])
    return g.add("RESHAPE", g.add("SLICE", frames, start, [1, 1, -1]), [1, -1])


def run_while(g, start, examples, test, step):
    """`test` and `step` take a sketch of their own and its inputs."""
    graphs = []
    for function in (test, step):
        inner = Sketch(g.model)
        graphs.append(inner.give(*function(inner, *map(inner.input, examples))))
    how = options("While", condSubgraphIndex=graphs[0], bodySubgraphIndex=graphs[1])
    kinds = [g.tensor(np.asarray(x).dtype, np.shape(x)) for x in examples]
    return g.add("WHILE", *start, to=kinds, how=how)


def looped_gru(steps=7, write=by_slices, read=gathered, backward=False, goes_on=None):
    """Its length is open. It gives every step's state, and the last."""
    g, x, h = Sketch(), normal(steps, 1, INPUTS), np.zeros((1, UNITS), np.float32)
    frames = g.input(x, "x", shapeSignature=[-1, 1, INPUTS])
    first = g.add(
        "SLICE", g.add("SHAPE", frames, to=np.int32, how=options("Shape", outType=2)), [0], [1]
    )
    count = g.add("RESHAPE", first, np.zeros(0, np.int32))
    empty = g.add("FILL", _joined(g, first, [1, UNITS]), 0.0, to=np.float32)

    def test(g, t, rows, h, frames, count):
        return [goes_on(g, h) if goes_on else g.add("LESS", t, count, to=bool)]

    def step(g, t, rows, h, frames, count):
        at = g.add("SUB", g.add("SUB", count, 1), t) if backward else t
        h = gru_step(g, read(g, frames, at), h)
        rows = write(g, rows, at, g.add("RESHAPE", h, [1, 1, UNITS]))
        return g.add("ADD", t, 1), rows, h, frames, count

    examples = [np.int32(0), normal(steps, 1, UNITS), h, x, np.int32(0)]
    g.give(*run_while(g, [0, empty, h, frames, count], examples, test, step)[1:3])
    return g


def handle(g, name):
    return g.add("VAR_HANDLE", to="RESOURCE", how=options("VarHandle", sharedName=name))


def set_up(g, **starts):
    """Gives variables their first values."""
    once = Sketch(g.model)
    for name, value in starts.items():
        once.add("ASSIGN_VARIABLE", handle(once, name), value, to=[])
    g.add("CALL_ONCE", to=[], how=options("CallOnce", initSubgraphIndex=once.number))


def wake_word():
    """In int8, with its last frames in a variable that doesn't start at zero, and a signature."""
    g, rng, kind = Sketch(), np.random.default_rng(0), Q(np.int8, 0.05, -7)

    def drawn(*shape):
        return rng.integers(-127, 128, shape).astype(np.int8)

    set_up(g, past=kind._replace(what=drawn(1, 3, 1, 8)))
    x, past = (
        g.input(kind._replace(what=drawn(1, 1, 1, 8)), "serving_default_x:0"),
        handle(g, "past"),
    )
    old = g.add("READ_VARIABLE", past, to=g.tensor(kind, (1, 3, 1, 8)))
    window = g.add("CONCATENATION", old, x, how=options("Concatenation", axis=1))
    g.add("ASSIGN_VARIABLE", past, g.add("SLICE", window, [0, 1, 0, 0], [-1] * 4), to=[])
    y = g.tensor(Q(np.int8, 0.1, 2), (1, 12), "fc")
    g.add(
        "FULLY_CONNECTED",
        window,
        Q(drawn(12, 32), 0.003),
        None,
        to=y,
        how=options("FullyConnected"),
    )
    scores = g.add("QUANTIZE", y, to=Q(np.uint8, 0.1, 130))
    ports = (
        [schema.TensorMapT(name, ref.number)] for name, ref in (("audio", x), ("scores", scores))
    )
    g.model.signatureDefs = [schema.SignatureDefT(*ports, "serving_default", 0)]
    g.give(scores)
    return g
