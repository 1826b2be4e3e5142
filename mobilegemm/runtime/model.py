"""An instance of a compiled model."""

import ctypes
import json
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from mobilegemm.runtime import arrays, shim
from mobilegemm.runtime.forwarder import Forwarder
from mobilegemm.runtime.library import Handle, Library
from mobilegemm.runtime.native import check
from mobilegemm.spec.checks import Array, checked_input, require_shape

_LONG_CALL = 2_000_000
"""Multiply-adds from which a call lets other Python threads run."""
_POINTER, _OBJECT, _SIZE = ctypes.c_void_p, ctypes.py_object, ctypes.c_ssize_t


class Port(NamedTuple):
    """An input, an output or a state."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def checked(self, value: object) -> Array:
        array = checked_input(self.name, value, self.dtype)
        require_shape(self.name, array, *self.shape)
        return np.asarray(array, order="C")


class _Port(ctypes.Structure):
    """`port` in `templates/model/model_shim.c`."""

    _fields_ = (
        ("name", _OBJECT),
        *((name, _SIZE) for name in ("kind", "shift", "rank")),
        ("shape", ctypes.POINTER(_SIZE)),
    )


class _Binding(ctypes.Structure):
    """`model_binding` in the same file."""

    _fields_ = (
        *(("session", _POINTER), ("instance", _POINTER), ("general", _OBJECT), ("out", _OBJECT)),
        *((name, _SIZE) for name in ("index", "inputs", "outputs", "is_long")),
        ("ports", ctypes.POINTER(_Port)),
    )


class _Instance:
    """Takes the calls that the shim declines: it explains what is wrong, or tidies the arrays."""

    def __init__(self, library: Library, index: int, about: Mapping[str, Any]) -> None:
        self.library, self.index = library, index
        self.handle = Handle(library, "mg_model", library.context)
        self.inputs, self.outputs, self.states = (
            tuple(
                Port(sys.intern(x["name"]), tuple(x["shape"]), np.dtype(x["type"]))
                for x in about[key]
            )
            for key in ("inputs", "outputs", "states")
        )
        self.is_long = about["multiply_adds"] >= _LONG_CALL

    def call(self, name: str, *arguments: object) -> None:
        """A short model has no lock of its own, so it keeps hold of Python's."""
        function = self.library.function(name)
        holding = ctypes.PYFUNCTYPE(function.restype, *function.argtypes)
        check(
            (function if self.is_long else holding(shim.address(function)))(
                self.handle.address, *arguments
            )
        )

    def _run(self, values: Sequence[object]) -> list[Array]:
        given = [port.checked(value) for port, value in zip(self.inputs, values, strict=True)]
        results = [np.empty(port.shape, port.dtype) for port in self.outputs]
        addresses = [array.ctypes.data for array in given + results]
        self.call("mg_model_call", self.index, (_POINTER * (len(addresses) + 1))(*addresses), None)
        return results

    def by_position(self, *values: object, out: Any = None) -> Any:
        if len(values) != len(self.inputs):
            names = ", ".join(port.name for port in self.inputs)
            raise TypeError(
                f"this model takes {len(self.inputs)} arrays ({names}), not {len(values)}"
            )
        single = len(self.outputs) == 1
        if out is None:
            results = self._run(values)
        else:
            if not single and not (isinstance(out, tuple | list) and len(out) == len(self.outputs)):
                raise TypeError(f"out must be a tuple of {len(self.outputs)} arrays")
            pairs = zip(self.outputs, [out] if single else out, strict=True)
            results = [
                arrays.checked_output(f"out for {p.name}", x, p.dtype, p.shape) for p, x in pairs
            ]
            if any(np.shares_memory(x, y) for n, x in enumerate(results) for y in results[:n]):
                raise ValueError("two of the arrays in out overlap")
            for target, result in zip(results, self._run(values), strict=True):
                target[...] = result
        return results[0] if single else tuple(results)

    def by_name(self, inputs: Mapping[str, object]) -> dict[str, Array]:
        results = self._run(_in_order(inputs, self.inputs, "inputs"))
        return {port.name: result for port, result in zip(self.outputs, results, strict=True)}

    def bind(self, name: str, entry: str, general: Callable[..., Any]) -> Any:
        ports = [
            _Port(
                p.name,
                ord(p.dtype.kind),
                p.dtype.itemsize.bit_length() - 1,
                len(p.shape),
                (_SIZE * (len(p.shape) + 1))(*p.shape),
            )
            for p in self.inputs + self.outputs
        ]
        binding = _Binding(
            *(
                ctypes.addressof(self.library.session),
                self.handle.address,
                general,
                sys.intern("out"),
            ),
            *(self.index, len(self.inputs), len(self.outputs), self.is_long),
            (_Port * (len(ports) + 1))(*ports),
        )
        return shim.make_builtin(name, entry, binding)


def _in_order(values: object, ports: Sequence[Port], kind: str) -> list[Any]:
    if not isinstance(values, Mapping):
        raise TypeError(f"the {kind} are a {type(values).__name__}, but must be a dict by name")
    names = [port.name for port in ports]
    if set(values) != set(names):
        raise ValueError(f"the {kind} are {list(values)}, but must be {names}")
    return [values[name] for name in names]


def _taking_turns(function: Callable[..., Any], lock: Any) -> Callable[..., Any]:
    def locked(*arguments: object, **keywords: object) -> Any:
        with lock:
            return function(*arguments, **keywords)

    return locked


class Model(Forwarder):
    """One instance, with its own states. Threads that share one take turns.

    `model(*inputs, out=None)` gives one array or a tuple, and `model.run(inputs)` goes from a dict
    to a dict. `inputs`, `outputs` and `states` list the names, shapes and types.
    """

    run: Callable[[Mapping[str, Array]], dict[str, Array]]

    def __init__(
        self, library: Library, index: int, about: Mapping[str, Any], first_state: int
    ) -> None:
        self._instance = instance = _Instance(library, index, about)
        self._first_state, self._lock = first_state, threading.Lock()
        self.name: str = about["name"]
        self.inputs, self.outputs, self.states = instance.inputs, instance.outputs, instance.states
        calls = (
            instance.bind("model", "call_model", instance.by_position),
            instance.bind("run", "run_model", instance.by_name),
        )
        self.__call__, self.run = (
            _taking_turns(x, self._lock) if instance.is_long else x for x in calls
        )

    def reset(self) -> None:
        """Sets every state to zero."""
        with self._lock:
            self._instance.call("mg_model_reset")

    def _move_states(self, function: str, values: Sequence[Array]) -> None:
        for number, array in enumerate(values, self._first_state):
            self._instance.call(function, number, array.ctypes.data, array.nbytes)

    def get_state(self) -> dict[str, Array]:
        """A copy of each state, as the model's file lays it out."""
        values = {port.name: np.empty(port.shape, port.dtype) for port in self.states}
        with self._lock:
            self._move_states("mg_model_get_state", list(values.values()))
        return values

    def set_state(self, states: Mapping[str, Array]) -> None:
        """Restores what `get_state` gave."""
        given = zip(self.states, _in_order(states, self.states, "states"), strict=True)
        values = [port.checked(value) for port, value in given]
        if any(x.dtype == np.int64 and (x != x.astype(np.int32)).any() for x in values):
            raise ValueError("a state holds an integer that needs more than 32 bits")
        with self._lock:
            self._move_states("mg_model_set_state", values)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(port.name for port in x) for x in (self.inputs, self.outputs))
        return f"<Model {self.name!r}: ({inputs}) to ({outputs})>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Model can't be pickled or copied; compile it again, and use set_state")


def models_in(library: Library) -> dict[str, Model]:
    """A new instance of each."""
    if not library.has("mg_model_description"):
        if library.has("mg_model_create"):
            raise ValueError("this library holds a model's separate layers; build it again")
        return {}
    models, states = {}, 0
    for index, about in enumerate(json.loads(library.function("mg_model_description")())["models"]):
        models[about["name"]] = Model(library, index, about, states)
        states += len(about["states"])
    return models
