"""Android devices, over adb."""

import os
import re
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from mobilegemm.devices import adb, hardware
from mobilegemm.devices.base import Workspace
from mobilegemm.devices.hardware import Files, Hardware, Readings
from mobilegemm.devices.phone_folder import phone_folder
from mobilegemm.errors import InputError, RunError
from mobilegemm.hardware.target import ANDROID_ABIS, Target, load_target, load_targets

_OLDEST_API = 21
_WARM_UP_MS = 200
_VIRTUAL_HARDWARE = ("goldfish", "ranchu", "cutf", "vbox", "gce")


class _Facts(NamedTuple):
    user: str
    properties: dict[str, str]
    cpuinfo: str
    layout: Files


def _grep(patterns: tuple[str, ...]) -> str:
    """A command that prints each line of these files after the file's path."""
    return f"grep . /dev/null {' '.join(patterns)} 2>/dev/null"


def _files(output: str) -> Files:
    return dict(re.findall(r"^(/sys/[^:\n]+):(.*)$", output, re.M))


@dataclass(frozen=True)
class Phone:
    serial: str
    state: str = "device"

    @property
    def _connection(self) -> adb.Connection:
        return adb.Connection(self.serial)

    @property
    def name(self) -> str:
        return self._connection.name

    @cached_property
    def _facts(self) -> _Facts:
        if problem := adb.state_problem(self.state):
            raise RunError(f"{self.name} is {problem}")
        shell = self._connection.shell
        user = re.search(r"uid=([0-9]+)", shell("id")[1])
        properties = dict(re.findall(r"^\[(.+?)\]: \[(.*)\]$", shell("getprop")[1], re.M))
        if not user or not properties.get("ro.build.version.sdk", "").isdecimal():
            raise RunError(f"{self.name} does not answer as Android does")
        layout = _files(shell(_grep(hardware.LAYOUT_FILES))[1])
        return _Facts(user[1], properties, shell("cat /proc/cpuinfo")[1], layout)

    def _property(self, *names: str) -> str:
        """Their values, joined."""
        return " ".join(filter(None, (self._facts.properties.get(f"ro.{name}") for name in names)))

    @property
    def _abis(self) -> list[str]:
        """Its own first."""
        return (self._property("product.cpu.abilist") or self._property("product.cpu.abi")).split(
            ","
        )

    @property
    def machine(self) -> str:
        """One phone may be attached twice, by cable and by network."""
        return self._property("serialno") or self.serial

    def describe(self) -> str:
        return f"{self.hardware()}; runs {', '.join(self._abis)}"

    def hardware(self) -> Hardware:
        facts, model = self._facts, self._property("product.manufacturer", "product.model")
        soc = self._property("soc.manufacturer", "soc.model") or hardware.chip_name(facts.cpuinfo)
        return Hardware(
            f"{model}, Android {self._property('build.version.release')}",
            soc or self._property("board.platform"),
            hardware.read_clusters(facts.cpuinfo, facts.layout),
            _WARM_UP_MS,
            hardware.cpus_for_32_bits(facts.layout),
        )

    def sense(self, cpu: int) -> Readings:
        """Newer phones hide their thermal zones from the shell, and older ones lack the service."""
        layout = self._facts.layout
        files = _grep(hardware.sensor_files(cpu, layout))
        output = self._connection.shell(f"{files}; dumpsys thermalservice; dumpsys battery")[1]
        return hardware.read_sensors(cpu, {**layout, **_files(output)}, output)

    def emulation(self, target: Target) -> str:
        if "1" in self._property("kernel.qemu", "boot.qemu").split() or self._property(
            "hardware"
        ).startswith(_VIRTUAL_HARDWARE):
            return "this is a virtual device"
        if self._abis[0].startswith("x86") and not target.arch.startswith("x86"):
            return "this x86 device translates ARM code"
        return ""

    def default_targets(self) -> list[Target]:
        own = [abi for abi in self._abis if abi in ANDROID_ABIS]
        if not own:
            raise RunError(f"{self.name} runs only {', '.join(self._abis)}, which has no target")
        return [load_target(own[0])]

    def refusal(self, target: Target) -> str | None:
        if (api := int(self._property("build.version.sdk"))) < _OLDEST_API:
            return f"{self.name} has API level {api}, and needs Android 5 (API {_OLDEST_API})"
        usable = [t for t in load_targets(ANDROID_ABIS) if t.name in self._abis]
        if target.os == "android" and target.arch in [t.arch for t in usable]:
            return None
        return f"{self.name} can't run {target.name}: its ABIs are {', '.join(self._abis)}"

    def unadvertised_tiers(self, target: Target) -> tuple[str, ...]:
        return ()

    def open(self, target: Target) -> AbstractContextManager[Workspace]:
        return phone_folder(self._connection, self._facts.user, target.name)


def attached_phones() -> list[Phone]:
    return [Phone(serial, state) for serial, state in adb.attached().items()]


def find_phones(serial: str | None) -> list[Phone]:
    """The phone with this serial, or `all`. With none, that of ANDROID_SERIAL or the only one."""
    phones = attached_phones()
    if not phones:
        raise RunError(adb.NONE_ATTACHED)
    names = ", ".join(phone.name for phone in phones)
    if serial == "all":
        return phones
    wanted = (os.environ.get("ANDROID_SERIAL") or None) if serial is None else serial
    if wanted is None and len(phones) > 1:
        raise InputError(f"several phones are attached: use --device with {names} or adb:all")
    if found := [phone for phone in phones if wanted in (None, phone.serial)]:
        return found
    source = " (from ANDROID_SERIAL)" if serial is None else ""
    raise InputError(f"no phone has the serial {wanted!r}{source}: attached are {names}")
