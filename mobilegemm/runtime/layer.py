"""What every layer shares."""

from collections.abc import Callable, Collection
from functools import cache
from typing import ClassVar, NoReturn

from mobilegemm.runtime.forwarder import Forwarder
from mobilegemm.runtime.library import Library, default_library
from mobilegemm.runtime.native import host_api
from mobilegemm.user_input.arguments import ACTIVATIONS as ACTIVATIONS
from mobilegemm.user_input.arguments import choice as choice


@cache
def _enumerator(word: str) -> int:
    return host_api().value(f"MG_{word.upper().replace('-', '_')}")


def constant(name: str, value: object, allowed: Collection[str]) -> int:
    """The C enumerator for one of the allowed words, such as MG_RELU for "relu"."""
    return _enumerator(choice(name, value, allowed))


def wants_opencl(backend: object) -> bool:
    return choice("backend", backend, ["cpu", "opencl"]) == "opencl"


class Layer(Forwarder):
    """Its constructor assigns a builtin to `self.__call__`, so a call runs no Python code."""

    _library: ClassVar[Callable[[], Library]] = staticmethod(default_library)
    """Replaced in the subclasses that `mobilegemm.load` makes."""

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"a {type(self).__name__} is packed for this CPU and can't be pickled or copied; "
            "keep its weights and make it again"
        )
