"""Converting each framework's GRU weights to `GruWeights`. No framework is imported."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mobilegemm.frameworks import conventions as frameworks
from mobilegemm.frameworks.conventions import flag, or_zeros, square
from mobilegemm.frameworks.torch_weights import TorchModule
from mobilegemm.layers.gru import GruForm, GruWeights
from mobilegemm.layers.recurrent import Cell
from mobilegemm.user_input.arguments import float_weights


def from_torch(state_dict: Mapping[str, Any], prefix: str | None = None) -> GruWeights:
    """Reads `nn.GRU` or `nn.GRUCell`. `prefix` picks one where a model has several."""
    module = TorchModule("GRU", state_dict, prefix)
    _, hidden = square(GruForm, *module.take("weight_hh", 0), "3H", "H")
    inputs = float_weights(*module.take("weight_ih", 0), 3 * hidden, "I").shape[1]
    form = GruForm(inputs, hidden, module.layers, module.direction)
    # PyTorch's gates are r, z, c.
    return GruWeights(form, frameworks.torch_cells(module, form, (1, 0, 2)))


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
    form, cells = frameworks.onnx_cells(
        GruForm, W, R, B, direction, activations, clip, activation_alpha, activation_beta
    )
    if not isinstance(linear_before_reset, numbers.Integral | np.bool_):
        raise TypeError(f"linear_before_reset is {linear_before_reset!r}, but must be an integer")
    return GruWeights(replace(form, reset_after=bool(linear_before_reset)), cells)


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
    reset_after = flag("reset_after", reset_after)
    recurrent, hidden = square(GruForm, "recurrent_kernel", recurrent_kernel, "H", "3H")
    weight = float_weights("kernel", kernel, "I", 3 * hidden)
    if reset_after:
        input_bias, recurrent_bias = or_zeros("with reset_after=True, bias", bias, 2, 3 * hidden)
    else:
        input_bias = or_zeros("with reset_after=False, bias", bias, 3 * hidden)
        recurrent_bias = np.zeros_like(input_bias)
    activations = frameworks.keras_activations(activation, recurrent_activation, hard_sigmoid_slope)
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
    declared, hidden = square(GruForm, "weight", weight, "H", "3H")
    # In spite of its shape, it is an (H, 2H) matrix for the gates and then an (H, H) one.
    gates, candidate = np.split(declared.ravel(), [2 * hidden * hidden])
    recurrent = np.hstack([gates.reshape(hidden, 2 * hidden), candidate.reshape(hidden, hidden)]).T
    leading = () if bias is not None and np.ndim(bias) == 1 else (1,)
    biases = or_zeros("bias", bias, *leading, 3 * hidden).ravel()
    form = GruForm(
        3 * hidden,
        hidden,
        direction="reverse" if flag("is_reverse", is_reverse) else "forward",
        reset_after=False,
        update_takes_candidate=not flag("origin_mode", origin_mode),
        projected=True,
        activations=frameworks.named_activations(
            0.2, gate_activation=gate_activation, activation=activation
        ),
    )
    return GruWeights(form, (Cell(None, recurrent, biases, np.zeros_like(biases)),))
