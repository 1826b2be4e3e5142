"""Finding a recurrent module's weights in a PyTorch `state_dict`, without importing PyTorch."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from mobilegemm.layers.recurrent import Direction
from mobilegemm.user_input.arguments import Array, checked_input, require_shape

_KEY = re.compile(
    r"(?P<prefix>.*?)(?:parametrizations\.)?(?P<kind>(?:weight|bias)_(?:ih|hh)|weight_hr)"
    r"(?:_l(?P<layer>[0-9]{1,9})(?P<reverse>_reverse)?)?(?:_[a-z]+|\..+)?"
)


def widened(value: Any) -> Any:
    """A tensor or array of 16-bit floats as float32, which is exact. Other types are kept."""
    narrow = str(getattr(value, "dtype", "")).endswith("float16")
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        return value.float() if narrow else value
    return np.asarray(value, np.float32) if narrow else value


class TorchModule:
    """One module's entries. Take each weight that it should have, and then call `finish`."""

    def __init__(self, kind: str, state_dict: Mapping[str, Any], prefix: str | None) -> None:
        """`kind` names the layer in messages. `prefix` picks a module where there are several."""
        if not isinstance(state_dict, Mapping):
            raise TypeError(
                f"state_dict is a {type(state_dict).__name__}, but must be a mapping, "
                "such as module.state_dict()"
            )
        keys = [match for key in state_dict if (match := _KEY.fullmatch(str(key)))]
        found = sorted({key["prefix"] for key in keys})
        if not found:
            raise ValueError(f"state_dict has no {kind} weights, such as 'weight_ih_l0'")
        chosen = [one for one in found if prefix is None or one in (prefix, f"{prefix}.")]
        if len(chosen) != 1:
            raise ValueError(
                f"prefix is {prefix!r}, but must pick one of state_dict's recurrent modules: "
                + ", ".join(map(repr, found))
            )
        self._kind, self._prefix = kind, chosen[0]
        self._entries = {str(key): value for key, value in state_dict.items()}
        self._unread = dict.fromkeys(key for key in self._entries if key.startswith(self._prefix))
        keys = [key for key in keys if key["prefix"] == self._prefix]
        self._numbered = any(key["layer"] for key in keys)
        self.kinds = {key["kind"] for key in keys}
        self.layers = 1 + max(int(key["layer"] or 0) for key in keys)
        self._sides = 1 + any(key["reverse"] for key in keys)
        self.direction: Direction = "bidirectional" if self._sides == 2 else "forward"

    def _read(self, name: str) -> Array:
        self._unread.pop(name, None)
        return checked_input(name, widened(self._entries[name]), np.float32, np.float64)

    def take(self, kind: str, cell: int) -> tuple[str, Array]:
        """A weight's name, and the value that the module computes with."""
        layer, side = divmod(cell, self._sides)
        own = f"{kind}_l{layer}{'_reverse' * side}" if self._numbered else kind
        name, keys = self._prefix + own, self._entries
        if name in keys:
            return name, self._read(name)
        if f"{name}_orig" in keys and f"{name}_mask" in keys:
            weight, mask = self._read(f"{name}_orig"), self._read(f"{name}_mask")
            require_shape(f"{name}_mask", mask, *weight.shape)
            return name, weight * mask
        if f"{name}_g" in keys and f"{name}_v" in keys:
            return name, _normalized(name, self._read(f"{name}_g"), self._read(f"{name}_v"))
        if any(key.startswith(f"{self._prefix}parametrizations.{own}.") for key in keys):
            raise ValueError(
                f"{name} is parametrized, as by weight_norm, and state_dict doesn't say with what "
                f"function; call parametrize.remove_parametrizations(module, {own!r})"
            )
        if parts := [key for key in keys if re.fullmatch(rf"{re.escape(name)}_(?!rev)\w+", key)]:
            raise ValueError(
                f"{name} is computed from {', '.join(map(repr, parts))} by a hook, such as "
                "spectral_norm's; remove the hook, and take state_dict() again"
            )
        raise ValueError(f"state_dict lacks {name!r}")

    def finish(self) -> None:
        """Refuses any entry that wasn't taken, since the module may compute with it."""
        if self._unread:
            raise ValueError(
                f"state_dict has {next(iter(self._unread))!r}, which is no weight of a plain "
                f"{self._kind}; if the module doesn't use it, leave it out"
            )


def _normalized(name: str, length: Array, direction: Array) -> Array:
    """What `torch.nn.utils.weight_norm` computes. The length's shape shows its `dim`."""
    extents = length.shape or (1,) * direction.ndim
    axes = tuple(axis for axis, extent in enumerate(extents) if extent == 1)
    wanted = (1 if axis in axes else extent for axis, extent in enumerate(direction.shape))
    require_shape(f"{name}_g", length.reshape(extents), *wanted)
    norm = np.sqrt(np.square(direction, dtype=np.float64).sum(axes, keepdims=True))
    return np.asarray(length * (direction / norm))
