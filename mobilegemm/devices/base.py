"""What verify and bench need of a device."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Literal, NamedTuple, Protocol

from mobilegemm.devices.hardware import Hardware, Readings
from mobilegemm.hardware.target import Target


class Exit(NamedTuple):
    problem: str
    """Why the program failed, in words. Empty if it didn't."""
    fault: Literal["", "crash", "hang"] = ""


HUNG = Exit("hung", "hang")


def killed(signal: int, description: str | None) -> Exit:
    """The runner's watchdog is SIGALRM, which has the same number everywhere."""
    return HUNG if signal == 14 else Exit(f"crashed: {description or f'signal {signal}'}", "crash")


def exited(status: int, output: str) -> Exit:
    return Exit((output.strip()[:2000] or f"exited with status {status}") if status else "")


class Workspace(Protocol):
    """A private folder on a device."""

    def put(self, name: str, data: bytes) -> None: ...

    def install(self, name: str, data: bytes) -> None:
        """Puts a program or library, which a distant device may still have from an earlier run."""

    def run(self, program: str, arguments: Sequence[str], timeout: float) -> Exit:
        """Runs a program that was installed here, with this as its current and library folder."""

    def get(self, name: str) -> bytes:
        """A file's bytes, which it then removes. A missing file is empty."""


class Device(Protocol):
    @property
    def name(self) -> str:
        """As `--device` spells it."""

    @property
    def machine(self) -> str:
        """The same for devices that share their cores, and empty for this machine's."""

    def describe(self) -> str: ...

    def hardware(self) -> Hardware: ...

    def sense(self, cpu: int) -> Readings:
        """Its state just now."""

    def emulation(self, target: Target) -> str:
        """Why its times for this target would mean nothing, if it is known that they would."""

    def default_targets(self) -> list[Target]: ...

    def refusal(self, target: Target) -> str | None:
        """Why it can't run this target's code, if it can't."""

    def unadvertised_tiers(self, target: Target) -> tuple[str, ...]:
        """Tiers that it is known to execute although it doesn't say so."""

    def open(self, target: Target) -> AbstractContextManager[Workspace]: ...
