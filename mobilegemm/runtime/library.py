"""One loaded host library."""

import ctypes
import operator
import os
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mobilegemm.runtime import shim
from mobilegemm.runtime.native import check, host_api, prototype
from mobilegemm.toolchain.host import host_library

MOST_THREADS = 256


class Handle:
    """Something that the library made, and destroys once Python has no more use for it."""

    def __init__(
        self,
        library: "Library",
        kind: str,
        *arguments: object,
        check: Callable[[int], None] = check,
    ) -> None:
        """Calls `<kind>_create` with these arguments and a place for the result."""
        made = ctypes.c_void_p()
        check(library.function(f"{kind}_create")(*arguments, ctypes.byref(made)))
        self.address = made.value
        # At exit, another thread may still be inside a call.
        weakref.finalize(self, library.function(f"{kind}_destroy"), made).atexit = False


def _close(session: ctypes.Structure) -> None:
    shim.load_shim().replace_pool(ctypes.byref(session), None, None)
    shim.load_shim().close_session(ctypes.byref(session))


def _tier_cap() -> int:
    name = os.environ.get("MOBILEGEMM_ISA", "").strip().lower()
    tiers = host_api().tier_ids()
    if name and name not in tiers:
        raise ValueError(f"MOBILEGEMM_ISA is {name!r}, but must be one of {', '.join(tiers)}")
    return tiers.get(name, 0)


def _checked_threads(n: int) -> int:
    if not 1 <= operator.index(n) <= MOST_THREADS:
        raise ValueError(f"n is {n}, but must be from 1 to {MOST_THREADS}")
    return n


class Library:
    """Functions go by their default names here, whatever the library's prefix."""

    def __init__(self, path: Path, prefix: str = "mg") -> None:
        self._path, self._functions = path, dict[str, Any]()
        self.native = ctypes.CDLL(str(path))
        self._addresses = {
            name: shim.address(getattr(self.native, prefix + name.removeprefix("mg"), None))
            for name in host_api().functions
        }
        table = (ctypes.c_void_p * len(self._addresses))(*self._addresses.values())
        self.session = shim.new_session(table)
        self.context = self.session.context
        self.context.tier = _tier_cap()
        chosen = ctypes.c_int()
        status = self.function("mg_tier_selected")(self.context, ctypes.byref(chosen))
        # Tiers of one architecture share their hundreds, and the portable one suits any.
        if status or (self.context.tier > 1 and self.context.tier // 100 != chosen.value // 100):
            raise ValueError(
                f"{path.name} has no tier that both this CPU and MOBILEGEMM_ISA allow; "
                "`mobilegemm targets` lists the host's"
            )
        self.tier = next(name for name, x in host_api().tier_ids().items() if x == chosen.value)
        weakref.finalize(self, _close, self.session).atexit = False

    def has(self, name: str) -> bool:
        return bool(self._addresses[name])

    def function(self, name: str) -> Any:
        if name not in self._functions:
            if not self._addresses[name]:
                raise RuntimeError(f"{self._path.name} was built without {name}")
            self._functions[name] = prototype(name)(self._addresses[name])
        return self._functions[name]

    def call(self, name: str, *arguments: object) -> None:
        """Calls a function that returns a status, and raises if it fails."""
        check(self.function(name)(*arguments))

    def bind(
        self,
        operation: str,
        general: Callable[..., Any],
        handle: Handle | None = None,
        values: Sequence[int] = (),
        keep: object = None,
        keywords: Sequence[str] | None = None,
    ) -> Callable[..., Any]:
        """See `shim.bind`."""
        address = handle.address if handle else None
        kept = (self, handle, keep)
        return shim.bind(self.session, operation, general, address, values, kept, keywords)

    def tuned_threads(self) -> int:
        threads = ctypes.c_int()
        self.call("mg_tuned_threads", self.context, ctypes.byref(threads))
        return threads.value

    def set_num_threads(self, n: int) -> None:
        pool = Handle(self, "mg_pool", n) if _checked_threads(n) > 1 else None
        shim.load_shim().replace_pool(ctypes.byref(self.session), pool, pool and pool.address)


class _PackageThreads:
    """The count that `mobilegemm.set_num_threads` gave, for libraries that the package builds."""

    def __init__(self) -> None:
        self._count, self._libraries = 1, weakref.WeakSet[Library]()

    def set(self, n: int) -> None:
        self._count = _checked_threads(n)
        for library in list(self._libraries):
            library.set_num_threads(n)

    def applied_to(self, library: Library) -> Library:
        self._libraries.add(library)
        library.set_num_threads(self._count)
        return library


PACKAGE_THREADS = _PackageThreads()
_DEFAULT: dict[None, Library] = {}


def default_library() -> Library:
    """The general host library, built on first use. Threads that race here all get the same one."""
    if None in _DEFAULT:
        return _DEFAULT[None]
    return _DEFAULT.setdefault(None, PACKAGE_THREADS.applied_to(Library(host_library())))
