"""The GRU and the LSTM on tensors."""

from typing import Any

import numpy as np

from mobilegemm.layers.recurrent import Form
from mobilegemm.runtime import arrays
from mobilegemm.runtime import recurrent_rules as rules
from mobilegemm.runtime.native import struct
from mobilegemm.runtime.opencl.device import Provider, device_of
from mobilegemm.runtime.opencl.tensor import Tensor, apart, checked_output, checked_tensor, on_host


def _fields(views: dict[str, Tensor], *names: str) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name in views.keys() & names:
        strides = struct("mg_sequence_strides")(*arrays.element_strides(views[name].layout))
        fields |= {name: views[name].view(), f"{name}_strides": strides}
    return fields


class DeviceStack:
    def __init__(self, provider: Provider, form: Form, weights: Any) -> None:
        """`weights` is an `mg_gru_weights` or an `mg_lstm_weights`."""
        self._form, self._device = form, device_of(provider)
        self._handle = self._device.create(form.kind, weights, self._device.context)

    def _run(self, lengths: arrays.Array | None, **views: Tensor) -> None:
        address = None if lengths is None else lengths.ctypes.data
        fields = _fields(views, "x", "h0", "y", "h")
        structs = [struct("mg_cl_sequences")(*views["x"].shape[:2], address, **fields)]
        if "c" in views:
            structs.append(struct("mg_cl_lstm_memory")(**_fields(views, "c0", "c")))
        self._device.run(f"{self._form.kind}_run_strided", self._handle.address, *structs)

    def sequences(
        self, x: object, state: object, lengths: object, batch_first: object, out: object
    ) -> tuple[Tensor, Any]:
        form, device = self._form, self._device
        x = checked_tensor("x", x, device, np.float32)
        frames, batch = rules.sequence_sizes(form, x.layout, batch_first)
        shapes, initial = rules.state_shapes(form, batch), {}
        valid = None if lengths is None else rules.checked_lengths(on_host(lengths), frames, batch)
        y = checked_output("out", out, device, np.float32, (*x.shape[:2], form.outputs))
        for name, part in ({} if state is None else rules.state_parts(form, state)).items():
            if part is not None:
                given = initial[f"{name}0"] = apart(
                    checked_tensor(f"{name}0", part, device, np.float32), y
                )
                arrays.require_shape(f"{name}0", given.layout, *shapes[name])
        final = {name: Tensor.empty(device, shape, np.float32) for name, shape in shapes.items()}
        inputs, outputs = (t.swapaxes(0, 1) if batch_first else t for t in (apart(x, y), y))
        self._run(valid, x=inputs, y=outputs, **initial, **final)
        return y, rules.as_state(list(final.values()))

    def step(self, x: object, state: object, out: object) -> Tensor:
        form, device = self._form, self._device
        x = checked_tensor("x", x, device, np.float32)
        parts = {k: checked_tensor(k, v, device) for k, v in rules.state_parts(form, state).items()}
        given = None if out is None else checked_tensor("out", out, device).layout
        rules.check_step(form, x.layout, [part.layout for part in parts.values()], given)
        y = checked_output("out", out, device, np.float32, (len(x), form.width))
        initial = {f"{name}0": part for name, part in parts.items()}
        self._run(None, x=apart(x, y, *parts.values())[None], y=y[None], **initial, **parts)
        return y
