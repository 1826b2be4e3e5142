"""Emulated CPUs, which run the very library that ships on top of Debian's cross glibc."""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from mobilegemm.devices.base import Workspace
from mobilegemm.devices.hardware import Hardware, Readings
from mobilegemm.devices.local import local_workspace
from mobilegemm.errors import InputError, RunError
from mobilegemm.hardware.target import ANDROID_ABIS, Emulator, Target, load_targets
from mobilegemm.toolchain.link import Linker
from mobilegemm.toolchain.tools import bundled_tools


def missing_packages(emulator: Emulator) -> list[str]:
    found = {
        "qemu-user": shutil.which(emulator.program),
        emulator.package: Path(emulator.loader).is_file(),
    }
    return [package for package, present in found.items() if not present]


def _require(target: Target, emulator: Emulator) -> None:
    if sys.platform != "linux":
        raise RunError("qemu runs programs only on Linux; use a phone with --device adb")
    if missing := " ".join(missing_packages(emulator)):
        raise RunError(
            f"emulating {target.name} needs {missing}; install with: sudo apt-get install {missing}"
        )


@cache
def _cpus(program: str) -> set[str]:
    listing = subprocess.run([program, "-cpu", "help"], capture_output=True, text=True).stdout
    return set(re.findall(r"^(?:x86)? +([\w.-]+)", listing, re.M))


def standin_libraries(target: Target, *objects: Path) -> list[Path]:
    """Android's libc.so and libdl.so, as thin layers on glibc. `objects` go into the first."""
    linker = Linker(target, bundled_tools())
    glibc = linker.stub("libc.so.6", ["exit"])
    libc = linker.bare_library("libc.so", linker.support("standin.c"), *objects, glibc)
    return [libc, linker.bare_library("libdl.so", glibc)]


@dataclass(frozen=True)
class Qemu:
    cpu: str = ""
    """Empty for the most capable CPU that each target lists."""
    machine = ""

    @property
    def name(self) -> str:
        return f"qemu:{self.cpu}" if self.cpu else "qemu"

    def describe(self) -> str:
        return "emulated; runs " + ", ".join(target.name for target in self.default_targets())

    def hardware(self) -> Hardware:
        return Hardware("")

    def sense(self, cpu: int) -> Readings:
        return Readings()

    def emulation(self, target: Target) -> str:
        return "this is qemu"

    def default_targets(self) -> list[Target]:
        targets = load_targets(ANDROID_ABIS)
        listing = [t for t in targets if t.emulator and (self.cpu or "max") in t.emulator.cpus]
        if chosen := listing or [target for target in targets if not self.refusal(target)]:
            return chosen
        raise InputError(f"qemu has no CPU named {self.cpu!r}; `mobilegemm devices` lists some")

    def refusal(self, target: Target) -> str | None:
        if target.emulator is None:
            return f"{target.name} has no [emulator] in its target file"
        _require(target, target.emulator)
        if self.cpu and self.cpu not in _cpus(target.emulator.program):
            return f"{self.name} can't run {target.name}; try {', '.join(target.emulator.cpus)}"
        return None

    def unadvertised_tiers(self, target: Target) -> tuple[str, ...]:
        """qemu's newest 32-bit ARM executes everything, but leaves some of it out of HWCAP."""
        return target.tiers if target.arch == "arm" and self.cpu in ("", "max") else ()

    @contextmanager
    def open(self, target: Target) -> Iterator[Workspace]:
        emulator = target.emulator
        assert emulator is not None
        launcher = [emulator.program, "-cpu", self.cpu or emulator.cpus[0], emulator.loader]
        launcher += ["--inhibit-cache", "--library-path", f".:{Path(emulator.loader).parent}"]
        with local_workspace(launcher) as workspace:
            if target.os == "android":
                for library in standin_libraries(target):
                    workspace.put(library.name, library.read_bytes())
            yield workspace
