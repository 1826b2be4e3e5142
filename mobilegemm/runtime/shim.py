"""Loading the C shim, and making Python callables of its operations."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from mobilegemm.runtime.native import check, struct
from mobilegemm.toolchain.host import host_shim

_MOST_ARGUMENTS = 32
_FASTCALL_WITH_KEYWORDS = 0x80 | 0x02
_POINTER, _OBJECT = ctypes.c_void_p, ctypes.py_object


def new_session(functions: Any) -> Any:
    """`session` in `templates/shim/shim.h`, given the addresses of a library's functions."""

    class Session(ctypes.Structure):
        _fields_ = (
            ("library", ctypes.POINTER(_POINTER)),
            ("context", struct("mg_context")),
            ("pool_owner", _POINTER),
            ("pool", _POINTER),
            ("spare", _POINTER),
        )

    return Session(functions)


class _Binding(ctypes.Structure):
    """`binding` in `templates/shim/shim.h`."""

    _fields_ = (
        ("session", _POINTER),
        ("run", _POINTER),
        ("general", _OBJECT),
        ("handle", _POINTER),
        ("count", ctypes.c_ssize_t),
        ("positional", ctypes.c_ssize_t),
        ("required", ctypes.c_ssize_t),
        ("optional", ctypes.c_ssize_t),
        ("names", _OBJECT * _MOST_ARGUMENTS),
        ("values", ctypes.c_ssize_t * _MOST_ARGUMENTS),
    )


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", _POINTER),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def address(function: Any) -> int | None:
    return ctypes.cast(function, _POINTER).value


@cache
def python_function(name: str, result: Any, *parameters: Any) -> Any:
    """One of Python's C functions. `ctypes.pythonapi` is shared, so its signatures stay unset."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def require_numpy_abi(table: int, expected: int) -> None:
    """The shim reads arrays' fields itself. NumPy's table starts with their layout's version."""
    found = ctypes.PYFUNCTYPE(ctypes.c_uint).from_address(table)()
    if found != expected:
        raise RuntimeError(
            f"NumPy {np.__version__} has ABI {found:#x}, but mobilegemm needs {expected:#x}; "
            "install a NumPy that has it with: pip install 'numpy>=2,<3'"
        )


@cache
def load_shim() -> ctypes.PyDLL:
    shim = ctypes.PyDLL(str(host_shim()))
    shim.python_function_names.restype = ctypes.c_char_p
    names = shim.python_function_names().decode().split()
    functions = (_POINTER * len(names))(*(address(ctypes.pythonapi[name]) for name in names))
    capsule = sys.modules["numpy._core._multiarray_umath"]._ARRAY_API
    numpy = python_function("PyCapsule_GetPointer", _POINTER, _OBJECT, _POINTER)(capsule, None)
    require_numpy_abi(numpy, shim.numpy_abi())
    shim.set_up.argtypes = (_POINTER, _OBJECT, _POINTER, ctypes.c_size_t)
    shim.set_up(functions, _OBJECT(None), numpy, object.__basicsize__)
    shim.replace_pool.argtypes = (_POINTER, _OBJECT, _POINTER)
    return shim


@cache
def _entry(name: str) -> int | None:
    return address(getattr(load_shim(), name))


@cache
def _definition(name: str, entry: str) -> int:
    """Builtins point to it, and some outlive this module at exit, so it is never freed."""
    made = _MethodDef(name.encode(), _entry(entry), _FASTCALL_WITH_KEYWORDS)
    python_function("Py_IncRef", None, _OBJECT)(made)
    return ctypes.addressof(made)


def make_builtin(name: str, entry: str, binding: ctypes.Structure) -> Any:
    """A builtin that calls one of the shim's entry points, and hands it the binding."""
    make = python_function("PyCFunction_NewEx", _OBJECT, _POINTER, _OBJECT, _POINTER)
    return make(_definition(name, entry), np.frombuffer(memoryview(binding), np.uint8), None)


def bind(
    session: ctypes.Structure,
    operation: str,
    general: Callable[..., Any],
    handle: int | None = None,
    values: Sequence[int] = (),
    keep: object = None,
    keywords: Sequence[str] | None = None,
) -> Callable[..., Any]:
    """A builtin that runs `shim_<operation>`, and passes what that declines to `general`.

    `general` takes a first argument and then the builtin's own. The first is the same operation,
    which trusts that outputs are apart from inputs and raises if it fails. `keep` lives as long as
    the builtin. Neither may refer to the builtin, as Python can't collect a cycle through it.

    With `keywords`, the builtin takes just those and `out`, by name. The operation that `general`
    is given takes them in order.
    """
    code, defaults = general.__code__, general.__defaults__ or ()
    names = code.co_varnames[1 : code.co_argcount]
    if keywords is not None:
        names, defaults = (*keywords, "out"), (None,)
    required = len(names) - len(defaults)

    def builtin(**fields: object) -> Any:
        binding = _Binding(
            session=ctypes.addressof(session),
            run=_entry(f"shim_{operation}"),
            handle=handle,
            count=len(names),
            required=required,
            optional=sum(1 << i for i, value in enumerate(defaults, required) if value is None),
            names=tuple(map(sys.intern, names)),
            values=tuple(values),
            **fields,
        )
        binding.keep = (session, keep)
        return make_builtin(operation, "dispatch", binding)

    unchecked = None

    def trusting(*arguments: object) -> Any:
        nonlocal unchecked
        unchecked = unchecked or builtin(positional=len(names))  # most layers never need it
        result = unchecked(*arguments)
        if type(result) is int:
            check(result)
        return result

    positional = len(names) if keywords is None else 0
    fast: Callable[..., Any] = builtin(positional=positional, general=general.__get__(trusting))
    return fast
