"""Converting each framework's GRU weights to `GruWeights`. No framework is imported."""

import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from mobilegemm.spec.checks import ACTIVATIONS, choice, float_weights
from mobilegemm.spec.gru import (
    DIRECTIONS,
    Activation,
    Activations,
    Cell,
    Direction,
    Floats,
    GruForm,
    GruWeights,
)
from mobilegemm.spec.torch_weights import TorchModule


def _bias(name: str, value: object, *shape: int) -> Floats:
    return np.zeros(shape, np.float32) if value is None else float_weights(name, value, *shape)


def _square(name: str, value: object, *shape: int | str) -> tuple[Floats, int]:
    """A recurrent weight whose shape has the axes "H" and "3H", and its H."""
    weight = float_weights(name, value, *shape)
    hidden = weight.shape[shape.index("H")]
    if weight.shape[shape.index("3H")] != 3 * hidden:
        wanted = ", ".join(map(str, shape))
        raise ValueError(f"{name} has shape {weight.shape}, but a GRU's has shape ({wanted})")
    return weight, hidden


def _flag(name: str, value: Any) -> bool:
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


def from_torch(state_dict: Mapping[str, Any], prefix: str | None = None) -> GruWeights:
    """Reads `nn.GRU` or `nn.GRUCell`. `prefix` picks one where a model has several."""
    module = TorchModule("GRU", state_dict, prefix)
    _, hidden = _square(*module.take("weight_hh", 0), "3H", "H")
    inputs = float_weights(*module.take("weight_ih", 0), 3 * hidden, "I").shape[1]
    direction: Direction = "bidirectional" if module.directions == 2 else "forward"
    form = GruForm(inputs, hidden, module.layers, direction)

    def reordered(kind: str, cell: int, *columns: int) -> Floats:
        if not columns and not module.kinds & {"bias_ih", "bias_hh"}:
            return np.zeros(3 * hidden, np.float32)
        r, z, c = np.split(float_weights(*module.take(kind, cell), 3 * hidden, *columns), 3)
        return np.concatenate([z, r, c])

    cells = tuple(
        Cell(
            reordered("weight_ih", cell, form.cell_inputs(cell)),
            reordered("weight_hh", cell, hidden),
            reordered("bias_ih", cell),
            reordered("bias_hh", cell),
        )
        for cell in range(form.cells)
    )
    module.finish()
    return GruWeights(form, cells)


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


def from_onnx(
    W: ArrayLike,
    R: ArrayLike,
    B: ArrayLike | None = None,
    linear_before_reset: int = 0,
    direction: str | bytes = "forward",
    activations: Sequence[str | bytes] | None = None,
    clip: float | None = None,
    activation_alpha: Sequence[float] | None = None,
    activation_beta: Sequence[float] | None = None,
) -> GruWeights:
    """Takes the inputs and attributes of ONNX's GRU operator."""
    way = cast(Direction, choice("direction", _text(direction), DIRECTIONS))
    count = 2 if way == "bidirectional" else 1
    recurrent, hidden = _square("R", R, count, "3H", "H")
    weight = float_weights("W", W, count, 3 * hidden, "I")
    bias = _bias("B", B, count, 6 * hidden)
    names = ["Sigmoid", "Tanh"] * count if activations is None else activations
    if isinstance(names, str | bytes) or len(names) != 2 * count:
        raise ValueError(f"activations is {names!r}, but must list two for each direction")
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
    if not isinstance(linear_before_reset, numbers.Integral | np.bool_):
        raise TypeError(f"linear_before_reset is {linear_before_reset!r}, but must be an integer")
    form = GruForm(
        weight.shape[2],
        hidden,
        direction=way,
        reset_after=bool(linear_before_reset),
        activations=(Activations(*chosen[:2]), Activations(*chosen[-2:])),
        clip=None if clip is None or clip >= np.finfo(np.float32).max.item() else float(clip),
    )
    cells = (Cell(weight[i], recurrent[i], *np.split(bias[i], 2)) for i in range(count))
    return GruWeights(form, tuple(cells))


def _named(slope: float, **names: object) -> tuple[Activations, Activations]:
    """The gate's activation and then the candidate's, each under its argument's name."""
    chosen = (choice(argument, name, ACTIVATIONS) for argument, name in names.items())
    pair = Activations(
        *(
            Activation(name, slope) if name == "hard_sigmoid" else Activation(name)
            for name in chosen
        )
    )
    return pair, pair


def from_keras(
    kernel: ArrayLike,
    recurrent_kernel: ArrayLike,
    bias: ArrayLike | None = None,
    reset_after: bool = True,
    activation: str | None = "tanh",
    recurrent_activation: str | None = "sigmoid",
    hard_sigmoid_slope: float = 1 / 6,
) -> GruWeights:
    """Takes `layer.get_weights()`. The hard sigmoid's slope is 1/6 in Keras 3, and 0.2 before."""
    reset_after = _flag("reset_after", reset_after)
    recurrent, hidden = _square("recurrent_kernel", recurrent_kernel, "H", "3H")
    weight = float_weights("kernel", kernel, "I", 3 * hidden)
    if reset_after:
        input_bias, recurrent_bias = _bias("with reset_after=True, bias", bias, 2, 3 * hidden)
    else:
        input_bias = _bias("with reset_after=False, bias", bias, 3 * hidden)
        recurrent_bias = np.zeros_like(input_bias)
    activations = _named(
        _finite("hard_sigmoid_slope", hard_sigmoid_slope),
        recurrent_activation=(
            "identity" if recurrent_activation in (None, "linear") else recurrent_activation
        ),
        activation="identity" if activation in (None, "linear") else activation,
    )
    form = GruForm(len(weight), hidden, reset_after=reset_after, activations=activations)
    return GruWeights(form, (Cell(weight.T, recurrent.T, input_bias, recurrent_bias),))


def from_paddle(
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    origin_mode: bool = False,
    activation: str = "tanh",
    gate_activation: str = "sigmoid",
    is_reverse: bool = False,
) -> GruWeights:
    """Takes the arguments of Paddle's `gru` and `gru_unit` operators, whose input is projected."""
    declared, hidden = _square("weight", weight, "H", "3H")
    # In spite of its shape, it is an (H, 2H) matrix for the gates and then an (H, H) one.
    gates, candidate = np.split(declared.ravel(), [2 * hidden * hidden])
    recurrent = np.hstack([gates.reshape(hidden, 2 * hidden), candidate.reshape(hidden, hidden)]).T
    leading = () if bias is not None and np.ndim(bias) == 1 else (1,)
    biases = _bias("bias", bias, *leading, 3 * hidden).ravel()
    form = GruForm(
        3 * hidden,
        hidden,
        direction="reverse" if _flag("is_reverse", is_reverse) else "forward",
        reset_after=False,
        update_takes_candidate=not _flag("origin_mode", origin_mode),
        projected=True,
        activations=_named(0.2, gate_activation=gate_activation, activation=activation),
    )
    return GruWeights(form, (Cell(None, recurrent, biases, np.zeros_like(biases)),))
