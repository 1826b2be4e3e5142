"""Reordering nests, within what they need of each other."""

from dataclasses import replace

from mobilegemm.compiler.graph import Graph


def outputs_last(graph: Graph) -> Graph:
    """Holds the outputs back until every id is checked, so that a refused call writes nothing.

    No nest reads an output, so those that write one can wait.
    """
    checks = [at for at, nest in enumerate(graph.nests) if nest.out.buffer.role == "fault"]
    if not checks:
        return graph
    return replace(
        graph, nests=tuple(sorted(graph.nests, key=lambda nest: nest.out.buffer.role == "output"))
    )
