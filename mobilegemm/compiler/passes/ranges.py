"""The least and the greatest value that each buffer of integers can hold."""

import math
from typing import NamedTuple

import numpy as np

from mobilegemm.compiler.expression import Buffer, Expr, walk
from mobilegemm.compiler.functions import FUNCTIONS
from mobilegemm.compiler.graph import Graph, Nest

_PATIENCE = 4
"""The rounds after which a state that still grows, as a counter does, is taken to have no bound."""


class Range(NamedTuple):
    least: float
    most: float

    def __or__(self, other: "Range") -> "Range":
        return Range(min(self.least, other.least), max(self.most, other.most))


ANY, _NONE = Range(-(2**31), 2**31 - 1), Range(math.inf, -math.inf)


def _held(buffer: Buffer, known: dict[Buffer, Range]) -> Range:
    if buffer not in known and buffer.data is not None:
        known[buffer] = Range(int(buffer.data.min()), int(buffer.data.max()))
    if buffer.role == "input":
        kind = np.iinfo(np.uint8 if buffer.dtype.kind == "b" else buffer.dtype.name)
        return Range(kind.min, kind.max)
    return known.get(buffer, _NONE)


def _of_function(op: str, args: list[Range]) -> Range:
    if op in ("equal", "less", "less_equal"):
        return Range(0, 1)
    if op == "where":
        return args[1] | args[2]
    if _NONE in args:
        return _NONE
    if op in ("add", "subtract", "multiply", "min", "max", "at_most", "at_least"):
        corners = FUNCTIONS[op].meaning(*np.meshgrid(*np.array(args, float)))
        return Range(corners.min(), corners.max())
    masks = [mask.most for mask in args if mask.least >= 0]
    return Range(0, min(masks)) if op == "bit_and" and masks else ANY


def _of_value(nest: Nest, known: dict[Buffer, Range]) -> Range:
    found: dict[Expr, Range] = {}
    for x in walk([*([nest.fold.term] if nest.fold else []), nest.value]):
        if not x.integer or x.op == "position":
            each = ANY
        elif x.op == "literal":
            each = Range(x.data, x.data)
        elif x.op == "load":
            each = _held(x.data.buffer, known)
        elif x.op == "total":
            picks = nest.fold and nest.fold.combiner in ("min", "max")
            fixed = nest.fold and not any(loop.size for loop in nest.fold.loops)
            each = found[nest.fold.term] if nest.fold and picks and fixed else ANY
        else:
            each = _of_function(x.op, [found[arg] for arg in x.args])
        found[x] = each if each | ANY == ANY else ANY  # since it may have wrapped around
    return found[nest.value]


def integer_ranges(graph: Graph) -> dict[Buffer, Range]:
    """Over any number of calls. The app may also set a state to any value of its type."""
    known: dict[Buffer, Range] = {}
    for shown in graph.state_views:
        if shown.source and shown.out.buffer.integer:
            as_given = Buffer((), shown.out.buffer.dtype, "input")
            known[shown.source.buffer] = _held(as_given, known)
    writers = [nest for nest in (*graph.nests, *graph.updates) if nest.value.integer]
    rounds, grown = 0, True
    while grown:
        rounds, grown = rounds + 1, False
        for nest in writers:
            before = known.get(nest.out.buffer, _NONE)
            if (after := before | _of_value(nest, known)) != before:
                known[nest.out.buffer], grown = ANY if rounds > _PATIENCE else after, True
    return known | {x: _held(x, known) for x in graph.inputs if x.integer}
