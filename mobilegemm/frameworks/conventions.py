"""What the frameworks' GRUs and LSTMs have in common: arguments, and how weights are laid out."""

import math
import numbers
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from mobilegemm.frameworks.torch_weights import TorchModule
from mobilegemm.layers.recurrent import (
    DIRECTIONS,
    Activation,
    Activations,
    Cell,
    Direction,
    Floats,
    Form,
)
from mobilegemm.user_input.arguments import ACTIVATIONS, choice, float_weights

_Form = TypeVar("_Form", bound=Form)


def or_zeros(name: str, value: object, *shape: int) -> Floats:
    return np.zeros(shape, np.float32) if value is None else float_weights(name, value, *shape)


def square(kind: type[Form], name: str, value: object, *shape: int | str) -> tuple[Floats, int]:
    """A recurrent weight whose shape has the axes "H" and, say, "3H", and its H."""
    weight = float_weights(name, value, *shape)
    hidden = weight.shape[shape.index("H")]
    if weight.shape[shape.index(f"{kind.gates}H")] != kind.gates * hidden:
        wanted = ", ".join(map(str, shape))
        raise ValueError(
            f"{name} has shape {weight.shape}, but the {kind.kind.upper()}'s has shape ({wanted})"
        )
    return weight, hidden


def reordered(rows: Floats, order: Sequence[int]) -> Floats:
    """`order` says where each of our gates is among the framework's."""
    gates = np.split(rows, len(order))
    return np.concatenate([gates[index] for index in order])


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, numbers.Integral | np.bool_) or value not in (0, 1):
        raise ValueError(f"{name} is {value!r}, but must be true or false")
    return bool(value)


def _finite(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ValueError(f"{name} is {value!r}, but must be a finite number")
    return float(value)


def _text(value: Any) -> Any:
    """ONNX keeps its strings as bytes."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value


_TORCH_NAMES = {
    "input_weight": "weight_ih",
    "recurrent_weight": "weight_hh",
    "input_bias": "bias_ih",
    "recurrent_bias": "bias_hh",
    "proj_weight": "weight_hr",
}


def torch_cells(module: TorchModule, form: Form, order: Sequence[int]) -> tuple[Cell, ...]:
    """Reads all of the module, whose gates are in the `order` that `reordered` takes."""

    def read(field: str, cell: int, shape: tuple[int, ...]) -> Floats:
        if field.endswith("bias") and not module.kinds & {"bias_ih", "bias_hh"}:
            return np.zeros(shape, np.float32)
        values = float_weights(*module.take(_TORCH_NAMES[field], cell), *shape)
        return values if field == "proj_weight" else reordered(values, order)

    cells = tuple(
        Cell(**{field: read(field, cell, shape) for field, shape in form.shapes(cell).items()})
        for cell in range(form.cells)
    )
    module.finish()
    return cells


_ONNX_ACTIVATIONS = ("Sigmoid", "Tanh", "Relu", "HardSigmoid", "Affine")


def _onnx_activation(name: Any, alphas: Iterator[float], betas: Iterator[float]) -> Activation:
    """Only the activations that have parameters take the next alpha and beta."""
    spellings = {known.lower(): known for known in _ONNX_ACTIVATIONS}
    name = choice("an activation", spellings.get(str(name).lower(), name), _ONNX_ACTIVATIONS)
    if name == "HardSigmoid":
        return Activation("hard_sigmoid", next(alphas, 0.2), next(betas, 0.5))
    if name != "Affine":
        return Activation(name.lower())
    if (given := (next(alphas, 1.0), next(betas, 0.0))) != (1, 0):
        raise ValueError(f"Affine has alpha and beta {given}, but only (1, 0) is supported")
    return Activation("identity")


def onnx_cells(
    kind: type[_Form],
    W: ArrayLike,
    R: ArrayLike,
    B: ArrayLike | None,
    direction: str | bytes,
    activations: Sequence[str | bytes] | None,
    clip: float | None,
    activation_alpha: Sequence[float] | None,
    activation_beta: Sequence[float] | None,
) -> tuple[_Form, tuple[Cell, ...]]:
    """From the inputs and attributes that ONNX's operators share. Their gates are in our order."""
    way = cast(Direction, choice("direction", _text(direction), DIRECTIONS))
    count = 2 if way == "bidirectional" else 1
    recurrent, hidden = square(kind, "R", R, count, f"{kind.gates}H", "H")
    weight = float_weights("W", W, count, kind.gates * hidden, "I")
    bias = or_zeros("B", B, count, 2 * kind.gates * hidden)
    word, usual = {"gru": ("two", 2), "lstm": ("three", 3)}[kind.kind]
    names = ["Sigmoid", "Tanh", "Tanh"][:usual] * count if activations is None else activations
    if isinstance(names, str | bytes) or len(names) != usual * count:
        raise ValueError(f"activations is {names!r}, but must list {word} for each direction")
    alphas, betas = (
        iter([_finite(name, value) for value in (() if values is None else values)])
        for name, values in (
            ("activation_alpha", activation_alpha),
            ("activation_beta", activation_beta),
        )
    )
    chosen = [_onnx_activation(_text(name), alphas, betas) for name in names]
    if clip is not None and not (isinstance(clip, numbers.Real) and np.float32(min(clip, 1)) > 0):
        raise ValueError(f"clip is {clip!r}, but must be a positive number or None")
    form = kind(
        weight.shape[2],
        hidden,
        direction=way,
        activations=(Activations(*chosen[:usual]), Activations(*chosen[-usual:])),
        clip=None if clip is None or clip >= np.finfo(np.float32).max.item() else float(clip),
    )
    return form, tuple(Cell(weight[i], recurrent[i], *np.split(bias[i], 2)) for i in range(count))


def named_activations(slope: float, **names: object) -> tuple[Activations, Activations]:
    """The gate's activation and then the candidate's, each under its argument's name."""
    chosen = (choice(argument, name, ACTIVATIONS) for argument, name in names.items())
    pair = Activations(
        *(
            Activation(name, slope) if name == "hard_sigmoid" else Activation(name)
            for name in chosen
        )
    )
    return pair, pair


def keras_activations(
    activation: str | None, recurrent_activation: str | None, hard_sigmoid_slope: float
) -> tuple[Activations, Activations]:
    gate, candidate = (
        "identity" if name in (None, "linear") else name
        for name in (recurrent_activation, activation)
    )
    slope = _finite("hard_sigmoid_slope", hard_sigmoid_slope)
    return named_activations(slope, recurrent_activation=gate, activation=candidate)
