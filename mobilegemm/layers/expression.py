"""Elementwise expressions, parsed into trees. None of the user's text reaches generated code."""

import ast
import functools
import math
import struct
import warnings
from typing import NamedTuple

from mobilegemm.user_input.arguments import ACTIVATIONS

MOST_CHARACTERS, MOST_OPERATIONS, MOST_NAMES = 4096, 256, 31


class Input(NamedTuple):
    position: int
    """In the expression's `names`."""


class Number(NamedTuple):
    hexadecimal: str
    """A finite float32 that isn't negative, as `float.hex` spells it."""


class Apply(NamedTuple):
    operator: str
    """One of + - * / min max with two operands, or "negate" or an activation with one."""
    operands: tuple["Node", ...]


Node = Input | Number | Apply


class Expression(NamedTuple):
    """Expressions that differ only in their names and spacing have equal trees."""

    tree: Node
    names: tuple[str, ...]
    """In the order of their first use."""


_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_FUNCTIONS = ("min", "max", *ACTIVATIONS)
_GRAMMAR = f"names, numbers, + - * /, brackets and calls of {', '.join(_FUNCTIONS)}"


class _Parser:
    def __init__(self, text: str) -> None:
        self.text, self.names, self.operations = text, list[str](), 0

    def error(self, node: ast.expr, problem: str) -> ValueError:
        part = ast.get_source_segment(self.text, node) or ""
        shown = part if len(part) <= 60 else f"{part[:57]}..."
        return ValueError(f"expression holds {shown!r}, but {problem}")

    def count(self, operations: int) -> None:
        """Called on the way down, so that it bounds the depth too."""
        self.operations += operations
        if self.operations > MOST_OPERATIONS:
            raise ValueError(f"expression must have at most {MOST_OPERATIONS} operations")

    def input(self, node: ast.Name) -> Input:
        if node.id in _FUNCTIONS:
            raise self.error(node, "that is a function, so it must be called")
        if node.id == "out":
            raise self.error(node, "that names the output, so an input needs another name")
        if node.id not in self.names:
            self.names.append(node.id)
        if len(self.names) > MOST_NAMES:
            raise ValueError(f"expression must have at most {MOST_NAMES} different names")
        return Input(self.names.index(node.id))

    def number(self, node: ast.expr, value: float) -> Number:
        try:
            (rounded,) = struct.unpack("<f", struct.pack("<f", float(value)))
        except OverflowError:
            rounded = math.inf
        if math.isinf(rounded):
            raise self.error(node, "that is too large for float32")
        return Number(rounded.hex())

    def call(self, node: ast.Call, name: str) -> Node:
        folds = name in ("min", "max")
        if node.keywords or (len(node.args) < 2 if folds else len(node.args) != 1):
            needed = "two or more arguments" if folds else "one argument"
            raise self.error(node, f"{name} takes {needed}, and no keywords")
        self.count(len(node.args) - folds)
        operands = tuple(map(self.node, node.args))
        if folds:
            return functools.reduce(lambda left, right: Apply(name, (left, right)), operands)
        return Apply(name, operands)

    def node(self, node: ast.expr) -> Node:
        match node:
            case ast.Name():
                return self.input(node)
            case ast.Constant(int() | float() as value) if not isinstance(value, bool):
                return self.number(node, value)
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                self.count(1)
                return Apply(_OPERATORS[type(operator)], (self.node(left), self.node(right)))
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                self.count(1)
                operator_name = "negate" if isinstance(sign, ast.USub) else "identity"
                return Apply(operator_name, (self.node(operand),))
            case ast.Call(ast.Name(name)) if name in _FUNCTIONS:
                return self.call(node, name)
        raise self.error(node, f"may use only {_GRAMMAR}")


def parse_expression(text: object) -> Expression:
    """The syntax is Python's, and line breaks are spaces. Nothing is evaluated."""
    if not isinstance(text, str):
        raise TypeError(f"expression is a {type(text).__name__}, but must be a string")
    if len(text) > MOST_CHARACTERS:
        raise ValueError(
            f"expression has {len(text)} characters, but at most {MOST_CHARACTERS} fit"
        )
    if "#" in text:
        raise ValueError(f"expression holds '#', but may use only {_GRAMMAR}")
    parser = _Parser(" ".join(text.split()))
    try:
        with warnings.catch_warnings(action="ignore"):
            syntax = ast.parse(parser.text, mode="eval")
    except SyntaxError as error:
        rest = parser.text[error.offset - 1 :][:20] if error.offset else ""
        where = repr(rest) if rest else "its end"
        raise ValueError(f"expression can't be read at {where}: {error.msg}") from None
    except (RecursionError, MemoryError):
        raise ValueError(f"expression must have at most {MOST_OPERATIONS} operations") from None
    return Expression(parser.node(syntax.body), tuple(parser.names))
