"""Objects whose calls go straight to a builtin, with no Python frame in between."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any


class Forwarder:
    """Passes its calls to whatever is assigned to its `__call__`.

    Python looks for `__call__` on the class. There `__slots__` leads it to the instance's own.
    """

    __slots__ = ("__call__",)
    if TYPE_CHECKING:
        __call__: Callable[..., Any]

    def __setattr__(self, name: str, value: object) -> None:
        if name == "__call__":
            # A subclass's own method hides ours, and may still reach it through `super()`.
            vars(Forwarder)[name].__set__(self, value)
        else:
            super().__setattr__(name, value)
