"""Holding a node to its operator's definition, so that lowerings only meet well-formed ones."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import onnx
from onnx import AttributeProto

from mobilegemm.compiler.errors import UnsupportedError
from mobilegemm.compiler.frontends.files import shown

_FLAGS = """
    allowzero antialias ceil_mode count_include_pad detect_negative detect_positive exclude_outside
    exclusive fmod input_forget inverse keepdims largest noop_with_empty_axes onesided reverse
    saturate select_last_index sorted storage_order upper
"""
"""Attributes that must be 0 or 1. Runtimes disagree on what any other value means."""
_OPTION = onnx.defs.OpSchema.FormalParameterOption


class _Input(NamedTuple):
    name: str
    is_optional: bool
    takes_floats: bool
    takes_others: bool


@functools.cache
def _definition(operator: str, opset: int) -> tuple[Any, dict[str, Any], list[_Input]]:
    schema, inputs = onnx.defs.get_schema(operator, opset), []
    for formal in schema.inputs:
        floats = ["float" in kind or "double" in kind for kind in formal.types]
        inputs.append(
            _Input(formal.name, formal.option == _OPTION.Optional, any(floats), not all(floats))
        )
    return schema, schema.attributes, inputs


def check_node(
    operator: str, opset: int, attributes: Mapping[str, AttributeProto], inputs: Sequence[Any]
) -> None:
    """Of a standard operator. An input that is left out is None."""
    schema, known, formals = _definition(operator, opset)
    for name, attribute in attributes.items():
        if name not in known:
            raise UnsupportedError(f"opset {opset} doesn't give it an attribute {shown(name)!r}")
        if attribute.type != known[name].type.value:
            raise ValueError(f"its attribute {name!r} must be of type {known[name].type.name}")
        if name in _FLAGS.split() and attribute.i not in (0, 1):
            raise ValueError(f"{name} is {attribute.i}, but must be 0 or 1")
    for name, formal in known.items():
        if formal.required and name not in attributes:
            raise ValueError(f"it lacks the attribute {name!r}")
    if not schema.min_input <= len(inputs) <= schema.max_input:
        names = ", ".join(formal.name for formal in formals) or "none"
        raise ValueError(f"it has {len(inputs)} inputs, and those of opset {opset} are {names}")
    for place, value in enumerate(inputs):
        wanted, dtype = formals[min(place, len(formals) - 1)], getattr(value, "dtype", None)
        if value is None and not wanted.is_optional:
            raise ValueError(f"it lacks the input {wanted.name!r}")
        unfit = "f" * (not wanted.takes_floats) + "iub" * (not wanted.takes_others)
        if dtype is not None and dtype.kind in unfit:
            raise ValueError(f"its input {wanted.name!r} can't be {dtype.name} in opset {opset}")
