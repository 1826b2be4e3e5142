"""The instructions that one call of the shipped library executes."""

import io
from collections.abc import Sequence
from pathlib import Path

from mobilegemm.codegen.library import recipe_api
from mobilegemm.devices.base import Exit
from mobilegemm.devices.qemu import Qemu
from mobilegemm.errors import RunError
from mobilegemm.measure.jobs.job import Settings
from mobilegemm.measure.jobs.runner import Runner
from mobilegemm.measure.verifying.case import Case
from mobilegemm.toolchain.build import Build

from .machine import Machine

DENSE_SHAPES = (
    *((1, 192, 64), (1, 400, 200), (1, 768, 256), (2, 384, 128), (3, 600, 200), (4, 400, 200)),
    *((7, 257, 129), (8, 96, 32), (8, 768, 256), (13, 509, 251), (16, 400, 200), (16, 768, 256)),
)
"""M, N and K of the products in GRUs of usual sizes."""


class _Workspace:
    """Runs jobs as a device would, on a chip that names no core or feature."""

    def __init__(self, machine: Machine, runner: Path) -> None:
        self._machine, self._files = machine, dict[str, bytes]()
        self._jobs, self._replies = io.BytesIO(), io.BytesIO()
        quiet = ("alarm", "atol", "fflush", "fseek", "getauxval", "mprotect", "munmap")
        machine.system |= dict.fromkeys(quiet, lambda *_: 0)
        machine.system |= {
            "__libc_init": self._libc_init,
            "fopen": lambda *_: 1,
            "fread": self._fread,
            "fwrite": lambda at, size, n, _: (
                self._replies.write(machine.read(at, size * n)) // size
            ),
            "mmap": lambda _, size, *rest: machine.allocate(size),
            "open": lambda *_: -1,
            "puts": self._puts,
            "strcmp": lambda left, right, *_: machine.text(left) != machine.text(right),
        }
        machine.call(machine.load(runner))

    def _libc_init(self, stack: int, on_exit: int, main: int, _: int) -> None:
        self._main = main
        self._machine.cpu.emu_stop()

    def _fread(self, to: int, size: int, count: int, _: int) -> int:
        data = self._jobs.read(size * count)
        self._machine.write(to, data)
        return len(data) // size

    def _puts(self, text: int, *_: int) -> None:
        raise RunError(self._machine.text(text))

    def put(self, name: str, data: bytes) -> None:
        self._files[name] = data

    install = put

    def run(self, program: str, arguments: Sequence[str], timeout: float) -> Exit:
        self._jobs, self._replies = io.BytesIO(self.get(arguments[0])), io.BytesIO()
        with self._machine.borrowed_memory():
            self._machine.call(self._main, 4, self._machine.words(0, 0, 0, 0))
        self.put(arguments[1], self._replies.getvalue())
        return Exit("")

    def get(self, name: str) -> bytes:
        return self._files.pop(name)


class Counter:
    """A library in unicorn, under the same runner as `verify`."""

    def __init__(self, build: Build) -> None:
        self._machine = Machine(build.recipe.target.arch)
        self._machine.load(build.shared_library())
        workspace = _Workspace(self._machine, build.runner())
        self._runner = Runner(Qemu(), build, recipe_api(build.recipe), workspace)

    def count(self, case: Case, settings: Settings) -> int:
        """Of the case's main call, whose result is checked."""
        job = case.job(self._runner.api, settings)
        self._machine.watched = job.main_function
        if problem := self._runner.run([job])[0]:
            raise RunError(f"{case.name}: {problem}")
        return self._machine.counts[-1]
