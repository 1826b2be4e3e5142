"""Converting each framework's LSTM weights to `LstmWeights`. No framework is imported."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mobilegemm.frameworks import conventions as frameworks
from mobilegemm.frameworks.torch_weights import TorchModule
from mobilegemm.layers.lstm import LstmForm, LstmWeights
from mobilegemm.layers.recurrent import Cell
from mobilegemm.user_input.arguments import float_weights

_OUR_GATES = (0, 3, 1, 2)
"""Where i, o, f and g are in PyTorch's and Keras's order, which is i, f, g, o."""


def from_torch(state_dict: Mapping[str, Any], prefix: str | None = None) -> LstmWeights:
    """Reads `nn.LSTM` or `nn.LSTMCell`. `prefix` picks one where a model has several."""
    module, proj_size = TorchModule("LSTM", state_dict, prefix), 0
    if "weight_hr" in module.kinds:
        name, weight = module.take("weight_hr", 0)
        proj_size, hidden = float_weights(name, weight, "P", "H").shape
        if not 0 < proj_size <= hidden:
            raise ValueError(f"{name} has {proj_size} rows, but must have from 1 to {hidden}")
    else:
        _, hidden = frameworks.square(LstmForm, *module.take("weight_hh", 0), "4H", "H")
    inputs = float_weights(*module.take("weight_ih", 0), 4 * hidden, "I").shape[1]
    form = LstmForm(inputs, hidden, module.layers, module.direction, proj_size=proj_size)
    return LstmWeights(form, frameworks.torch_cells(module, form, _OUR_GATES))


def from_onnx(
    W: ArrayLike,
    R: ArrayLike,
    B: ArrayLike | None = None,
    P: ArrayLike | None = None,
    direction: str | bytes = "forward",
    activations: Sequence[str | bytes] | None = None,
    clip: float | None = None,
    input_forget: int = 0,
    activation_alpha: Sequence[float] | None = None,
    activation_beta: Sequence[float] | None = None,
) -> LstmWeights:
    """Takes the inputs and attributes of ONNX's LSTM operator."""
    form, cells = frameworks.onnx_cells(
        LstmForm, W, R, B, direction, activations, clip, activation_alpha, activation_beta
    )
    form = replace(form, coupled=frameworks.flag("input_forget", input_forget))
    # Exporters write zeros for no peepholes, and the cell is faster without.
    peepholes = frameworks.or_zeros("P", P, form.directions, 3 * form.hidden)
    if peepholes.any():
        form = replace(form, peepholes=True)
        cells = tuple(replace(cell, peepholes=p) for cell, p in zip(cells, peepholes, strict=True))
    return LstmWeights(form, cells)


def from_keras(
    kernel: ArrayLike,
    recurrent_kernel: ArrayLike,
    bias: ArrayLike | None = None,
    activation: str | None = "tanh",
    recurrent_activation: str | None = "sigmoid",
    hard_sigmoid_slope: float = 1 / 6,
) -> LstmWeights:
    """Takes `layer.get_weights()`. The hard sigmoid's slope is 1/6 in Keras 3, and 0.2 before."""
    recurrent, hidden = frameworks.square(LstmForm, "recurrent_kernel", recurrent_kernel, "H", "4H")
    weight = float_weights("kernel", kernel, "I", 4 * hidden)
    biases = frameworks.or_zeros("bias", bias, 4 * hidden)
    both, _ = frameworks.keras_activations(activation, recurrent_activation, hard_sigmoid_slope)
    functions = replace(both, output=both.candidate)
    w, r, b = (frameworks.reordered(rows, _OUR_GATES) for rows in (weight.T, recurrent.T, biases))
    form = LstmForm(len(weight), hidden, activations=(functions, functions))
    return LstmWeights(form, (Cell(w, r, b, np.zeros_like(b)),))
