"""Arrays in an OpenCL device's memory."""

import math
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from mobilegemm.runtime import arrays
from mobilegemm.runtime.arrays import Array
from mobilegemm.runtime.native import struct
from mobilegemm.runtime.opencl.device import Device
from mobilegemm.runtime.opencl.stacks import broadcast_strides, launches, stack_shape, stack_strides


class _Storage:
    def __init__(self, device: Device, shape: Sequence[int], dtype: DTypeLike) -> None:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        self.device = device
        self.handle = device.create("buffer", device.address, min(max(size, 0), 1 << 31))
        # NumPy works out views and overlaps on this array, whose pages are never touched.
        self.layout = np.empty(shape, dtype)
        self.origin = self.layout.ctypes.data


class Tensor:
    """An array on an OpenCL device. Make one with `mg.asarray` or `mg.full`.

    Slices and transposes are views, as in NumPy. Only `.numpy()` brings the values back.
    """

    __slots__ = ("_storage", "layout", "offset")
    backend = "opencl"
    __array_ufunc__ = None

    def __init__(self, storage: _Storage, layout: Array) -> None:
        self._storage, self.layout = storage, layout
        """The layout is a NumPy array with the tensor's shape and strides, but not its values."""
        self.offset = layout.ctypes.data - storage.origin if layout.size else 0

    @staticmethod
    def empty(device: Device, shape: Sequence[int], dtype: DTypeLike) -> "Tensor":
        storage = _Storage(device, shape, dtype)
        return Tensor(storage, storage.layout)

    @staticmethod
    def upload(device: Device, values: Array) -> "Tensor":
        dense = np.asarray(values, order="C")
        made = Tensor.empty(device, dense.shape, dense.dtype)
        device.call("write", made.view(), dense.ctypes.data, dense.nbytes)
        return made

    @property
    def device(self) -> Device:
        return self._storage.device

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes."""
        return self.layout.strides

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.layout.dtype

    @property
    def ndim(self) -> int:
        return self.layout.ndim

    @property
    def size(self) -> int:
        return self.layout.size

    @property
    def T(self) -> "Tensor":
        return self.transpose()

    def view(self, offset: int = 0) -> Any:
        """Its `mg_cl_view`, moved by so many bytes."""
        return struct("mg_cl_view")(self._storage.handle.address, self.offset + offset)

    def with_layout(self, layout: Array) -> "Tensor":
        """The tensor for a NumPy view of `self.layout`."""
        return Tensor(self._storage, layout)

    def transpose(self, *axes: Any) -> "Tensor":
        return self.with_layout(self.layout.transpose(*axes))

    def swapaxes(self, first: int, second: int) -> "Tensor":
        return self.with_layout(self.layout.swapaxes(first, second))

    def reshape(self, *shape: Any) -> "Tensor":
        """A view where the strides allow one, and otherwise a copy on the device."""
        layout = self.layout.reshape(*shape)
        if layout.size and not np.may_share_memory(layout, self.layout):
            return self.copy().reshape(*shape)
        return self.with_layout(layout)

    def __getitem__(self, index: Any) -> "Tensor":
        parts = index if isinstance(index, tuple) else (index,)
        for part in parts:
            basic = isinstance(part, int | np.integer | slice) and not isinstance(part, bool)
            if not (basic or part is None or part is ...):
                raise TypeError(
                    f"index is a {type(part).__name__}, but a tensor takes only integers, slices, "
                    "None and ..."
                )
        return self.with_layout(self.layout[parts if ... in parts else (*parts, ...)])

    def __len__(self) -> int:
        return len(self.layout)

    def copy(self) -> "Tensor":
        """A dense copy on the same device."""
        made = Tensor.empty(self.device, self.shape, self.dtype)
        made.copy_from(self)
        return made

    def copy_from(self, source: "Tensor") -> None:
        """`source` broadcasts to this tensor's shape, has its type, and doesn't overlap it."""
        size = self.dtype.itemsize
        unit = math.gcd(size, 8)
        strides = [(*broadcast_strides(t.layout, self.shape), unit) for t in (source, self)]
        extents, steps, starts = launches((*self.shape, size // unit), strides, 4)
        from_strides, to_strides = (stack_strides(s, unit) for s in steps)
        for from_start, to_start in starts:
            views = (source.view(from_start), from_strides, self.view(to_start), to_strides)
            self.device.run("copy", stack_shape(extents), unit, *views)

    def numpy(self) -> Array:
        """Waits for the work that makes the values, and returns them in a new array."""
        dense = self if self.layout.flags.c_contiguous else self.copy()
        values = np.empty(self.shape, self.dtype)
        self.device.call("read", dense.view(), values.ctypes.data, values.nbytes)
        return values

    def __array__(self, *arguments: object, **keywords: object) -> NoReturn:
        raise TypeError(
            "this tensor is on an OpenCL device, but is used where an array in the CPU's memory "
            "is needed; fetch it with .numpy()"
        )

    def __bool__(self) -> NoReturn:
        self.__array__()

    def __reduce__(self) -> NoReturn:
        self.__array__()

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.dtype}, device={self.device.name!r})"


def checked_tensor(name: str, value: object, device: Device, *dtypes: DTypeLike) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(
            f"{name} is a {type(value).__name__}, but must be a tensor on the OpenCL device; "
            f'copy it there with mg.asarray({name}, backend="opencl")'
        )
    if value.device is not device:
        raise ValueError(f"{name} was made by another library, but must be made by this one")
    if dtypes:
        arrays.require_dtype(name, value.layout, dtypes)
    return value


def device_among(*values: object) -> Device:
    return next(value.device for value in values if isinstance(value, Tensor))


def checked_output(
    name: str, out: object, device: Device, dtype: DTypeLike, shape: Sequence[int]
) -> Tensor:
    """A new tensor if `out` is None."""
    if out is None:
        return Tensor.empty(device, shape, dtype)
    out = checked_tensor(name, out, device)
    arrays.checked_output(name, out.layout, dtype, shape)
    return out


def apart(x: Tensor, *outputs: Tensor) -> Tensor:
    """`x`, or a copy if it may overlap one of the outputs."""
    return x.copy() if any(np.may_share_memory(x.layout, y.layout) for y in outputs) else x


def on_host(value: object) -> object:
    """Ids, offsets and lengths are checked on the CPU, so a tensor of them is fetched."""
    return value.numpy() if isinstance(value, Tensor) else value
