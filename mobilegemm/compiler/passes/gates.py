"""Recognizing the last step of a GRU or an LSTM cell, however a file spells it.

Fusion has already put a cell's gates in one formula. The cell's own functions then take one minus
the gate that keeps the state, which a float near 1 would round off: see templates/core/cells.h.
"""

import itertools
from collections.abc import Iterator

from mobilegemm.compiler.expression import Expr, call, literal
from mobilegemm.compiler.graph import Graph, Nest


def _factors(x: Expr) -> Iterator[tuple[Expr, ...]]:
    return itertools.permutations(x.args if x.op == "multiply" else (), 2)


def _shut(gate: Expr) -> Expr:
    return call("sigmoid", -gate.args[0])


def _cells(first: Expr, second: Expr) -> Iterator[Expr]:
    """The ways to see this sum as a cell's."""
    for gate, kept in (pair for pair in _factors(first) if pair[0].op == "sigmoid"):
        if kept.op == "subtract" and kept.args[1] is second:  # z * (h - new) + new
            yield _mixed(gate, kept.args[0], second)
        for other, new in _factors(second):
            if other is literal(1) - gate:  # z * h + (1 - z) * new
                yield _mixed(gate, kept, new)
            elif other.op == "sigmoid" and kept.op == "load":  # f * c + i * new
                yield call("lstm_memory", kept, _shut(gate), other, new)


def _mixed(gate: Expr, chosen: Expr, other: Expr) -> Expr:
    """The gate's share of one, and the rest of the other. The state is the one that is loaded."""
    if other.op == "load" and chosen.op != "load":
        return call("gru_state", other, gate, chosen)
    return call("gru_state", chosen, _shut(gate), other)


def _recognized(x: Expr) -> Expr:
    sums = itertools.permutations(x.args if x.op == "add" else (), 2)
    return next((cell for terms in sums for cell in _cells(*terms)), x)


def recognize_cells(graph: Graph) -> Graph:
    def has_gates(nest: Nest) -> bool:
        return {"sigmoid", "tanh"} <= {x.op for x in nest.parts}

    return graph.with_every_nest(
        x.rewritten(_recognized) if has_gates(x) else x for x in graph.every_nest
    )
