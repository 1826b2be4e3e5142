"""A recurrent layer's weights as the C API takes them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mobilegemm.layers.gru import GruForm
from mobilegemm.layers.lstm import LstmForm
from mobilegemm.layers.precisions import narrowed, precision_constant
from mobilegemm.layers.recurrent import Activation, Floats, Form, Weights

SIDES = ("input", "recurrent", "proj")
"""A cell's matrices."""


def _activation(activation: Activation) -> dict[str, Any]:
    kind = f"MG_{activation.name.upper()}"
    return {"kind": kind, "slope": activation.slope, "offset": activation.offset}


def _stored(side: str, matrices: Sequence[Floats], stored: str) -> dict[str, Any]:
    """One matrix after another, and for int8 the scale of each row."""
    if not matrices:
        return {}
    values, scales = zip(*(narrowed(matrix, stored) for matrix in matrices), strict=True)
    fields = {f"{side}_weights": np.concatenate(values, axis=None)}
    return fields | ({f"{side}_scales": np.concatenate(scales)} if stored == "int8" else {})


def _own_fields(form: Form) -> dict[str, Any]:
    if isinstance(form, LstmForm):
        return {"proj_size": form.proj_size, "coupled": form.coupled}
    assert isinstance(form, GruForm)
    return {
        "reset_before": not form.reset_after,
        "update_takes_candidate": form.update_takes_candidate,
        "projected": form.projected,
    }


def weight_fields(
    weights: Weights[Form], precision: str = "f32", stored: str = "f32"
) -> dict[str, Any]:
    """Those of `mg_gru_weights` or `mg_lstm_weights`, with enumerators by name, and arrays."""
    form = weights.form
    uses = ["gate", "candidate", *["output"] * isinstance(form, LstmForm)]
    first, second = ({use: _activation(getattr(x, use)) for use in uses} for x in form.activations)

    def of_cells(field: str) -> list[Floats]:
        return [array for cell in weights.cells if (array := getattr(cell, field)) is not None]

    fields = _own_fields(form) | {
        "inputs": form.inputs,
        "hidden": form.hidden,
        "layers": form.layers,
        "direction": f"MG_{form.direction.upper()}",
        "clip": form.clip or 0.0,
        "custom_activations": True,
        "first": first,
        "second": second,
        "precision": precision_constant(precision),
        "stored": f"MG_{stored.upper()}",
    }
    for side in SIDES:
        fields |= _stored(side, of_cells(f"{side}_weight"), stored)
    for field in ("input_bias", "recurrent_bias", "peepholes"):
        if vectors := of_cells(field):
            fields[field] = np.concatenate(vectors)
    return fields
