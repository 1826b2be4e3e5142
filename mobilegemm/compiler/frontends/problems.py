"""Saying why some of a model's nodes can't be compiled."""

import re
from collections.abc import Sequence

MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError)
"""What a lowering raises for inputs or attributes that make no sense."""
BY_CONSTANT = "which --constant can fix"
MOST_NESTING = 50
_NODES_SHOWN = 5


def malformed(error: Exception, inputs: Sequence[object] = ()) -> str:
    """Python's own complaints would mean nothing to a user, who gets the inputs' shapes instead."""
    detail = str(error)
    if re.match(r"\S+\(\) (missing|takes)", detail):
        detail = "it has the wrong number of inputs"
    elif not isinstance(error, ValueError) or re.search(r"zip\(\)|unpack|C int", detail):
        shapes = ", ".join(str(list(x.shape)) if hasattr(x, "shape") else "none" for x in inputs)
        detail = (
            f"its settings don't fit inputs of shapes {shapes}" if inputs else "a part is missing"
        )
    return f"it is malformed, or doesn't suit the shapes given: {detail:.300}"


def not_constant(follows_sizes: bool, inputs: Sequence[str]) -> str:
    """Of a value that must be known at build time, but comes from sizes or from these inputs."""
    if follows_sizes:
        return "a branch or a shape depends on a run-time size"
    source = ", ".join(map(repr, inputs)) or "a state"
    advice = BY_CONSTANT if len(inputs) == 1 else "which is not supported"
    return f"a shape or a branch depends on the values in {source}, {advice}"


def sentence(reason: str, nodes: Sequence[str]) -> str:
    named = ", ".join(map(repr, nodes[:_NODES_SHOWN]))
    more = f" and {len(nodes) - _NODES_SHOWN} more" if len(nodes) > _NODES_SHOWN else ""
    return f"{reason} (node{'s' * (len(nodes) > 1)} {named}{more})" if nodes else reason
