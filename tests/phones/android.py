"""A phone in a temporary folder: its files, its shell, and qemu for the programs pushed to it."""

import errno
import os
import re
import shlex
import signal
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from mobilegemm.codegen.sources import Sources
from mobilegemm.devices.qemu import standin_libraries
from mobilegemm.hardware.target import load_target
from mobilegemm.toolchain.compile import compile_all
from mobilegemm.toolchain.tools import bundled_tools

# The programs of Android 5 that the tool may count on. The shell, like Android's, is mksh.
_TOOLS = ("cat", "chmod", "cp", "grep", "ls", "mkdir", "mv", "rm")
_ELF_MACHINES = {"armeabi-v7a": 40, "arm64-v8a": 183, "x86": 3, "x86_64": 62}
CPUS = "/sys/devices/system/cpu"
A55, A76 = 0xD05, 0xD0B


@dataclass
class Phone:
    root: Path
    need: object
    abis: tuple = ("arm64-v8a", "armeabi-v7a")
    api: int = 33
    cpu: str = "max"
    """qemu's name for it. Empty runs x86_64 programs on this machine's own CPU."""
    authorized: bool = True
    properties: dict = field(default_factory=dict)
    clusters: tuple = ((6, A55, 100), (2, A76, 200))
    """Each has its count, part and MHz. The clocks are below any machine's, so none looks slow."""
    online: int = 0xFF
    """The mask of CPUs that a program can be pinned to."""
    refuses_pushes: bool = False
    refuses_writes: bool = False
    before_run: object = None
    """Is called as each pushed program starts, with how many have."""
    pushed: list = field(default_factory=list)
    runs: int = 0
    link: object = None

    @property
    def old(self):
        return self.api < 24

    @property
    def name(self):
        return f"adb:{self.link.address}"

    def __post_init__(self):
        self.path("/data/local/tmp").mkdir(parents=True)
        self.path("/system/bin").mkdir(parents=True)
        for tool in _TOOLS:
            self.path(f"/system/bin/{tool}").symlink_to(self.need(tool))
        self._script("md5" if self.api < 23 else "md5sum", f'exec {self.need("md5sum")} "$@"')
        self._script("id", "echo 'uid=2000(shell) gid=2000(shell)'")
        self._script("getprop", f"cat {self._quoted('/properties')}")
        self._script("dumpsys", f'cat {self._quoted("/services")}/"$1"')
        self.set("/services/battery", "Current Battery Service state:\n  temperature: 312")
        properties = {
            "ro.product.manufacturer": "Acme",
            "ro.product.model": "Handset 1",
            "ro.soc.model": "Chip 9",
            "ro.build.version.sdk": self.api,
            "ro.build.version.release": "5.1" if self.old else "13",
            "ro.product.cpu.abilist": ",".join(self.abis),
        } | self.properties
        self.set("/properties", "\n".join(f"[{k}]: [{v}]" for k, v in properties.items()))
        self._describe_cpus()
        self._install_loaders()

    def _describe_cpus(self):
        cores = [(part, mhz) for count, part, mhz in self.clusters for _ in range(count)]
        entry = "processor\t: {}\nCPU implementer\t: 0x41\nCPU variant\t: 0x1\nCPU part\t: {:#x}\n"
        self.set("/proc/cpuinfo", "\n".join(entry.format(n, c[0]) for n, c in enumerate(cores)))
        for cpu, (_, mhz) in enumerate(cores):
            for file in ("cpuinfo_max_freq", "scaling_max_freq"):
                self.set(f"{CPUS}/cpu{cpu}/cpufreq/{file}", mhz * 1000)

    def _install_loaders(self):
        """`execute` stands for the kernel, which picks a loader by the program's ELF header."""
        lines = [
            "libraries=$LD_LIBRARY_PATH; unset LD_LIBRARY_PATH",
            '[ -x "$1" ] || { echo "$1: can\'t execute: Permission denied"; exit 126; }',
            f'case $(( $({self.need("od")} -An -j18 -N1 -tu1 "$1") )) in',
        ]
        for abi in set(self.abis) & set(_ELF_MACHINES):
            target = load_target(abi)
            emulator, sources = (
                target.emulator,
                Sources(("-O2", f"-DONLINE={self.online}", *target.flags)),
            )
            sources.files["scheduler.c"] = Path(__file__).with_name("scheduler.c").read_text()
            sources.units["scheduler.c"] = ()
            for library in standin_libraries(
                target, *compile_all(sources, target, bundled_tools())
            ):
                self.set(f"/system/{abi}/{library.name}", library.read_bytes())
            cpu = f"{self.need(emulator.program)} -cpu {self.cpu}" if self.cpu else ""
            folders = f"{self._quoted(f'/system/{abi}')}:{Path(emulator.loader).parent}"
            loader = f"{self.need(emulator.loader)} --inhibit-cache"
            loader += f' --library-path "$libraries":{folders}'
            lines.append(f'{_ELF_MACHINES[abi]}) exec {cpu} {loader} "$@";;')
        self._script("execute", "\n".join([*lines, "esac", 'echo "$1: not executable"; exit 1']))

    def path(self, name):
        if ".." in name:
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        return self.root / name.lstrip("/")

    def _quoted(self, name):
        return shlex.quote(str(self.path(name)))

    def set(self, name, content):
        self.path(name).parent.mkdir(parents=True, exist_ok=True)
        self.path(name).write_bytes(
            content if isinstance(content, bytes) else f"{content}\n".encode()
        )

    def _script(self, name, text):
        self.set(f"/system/bin/{name}", f"#!{self.need('mksh')}\n{text}")
        self.path(f"/system/bin/{name}").chmod(0o700)

    def stat(self, name):
        if not self.path(name).exists():
            return 0, 0, 0
        found = self.path(name).stat()
        return found.st_mode, found.st_size, int(found.st_mtime)

    def write(self, name, data):
        if self.refuses_pushes or not name.startswith("/data/local/tmp/"):
            number = errno.ENOSPC if self.refuses_pushes else errno.EROFS
            raise OSError(number, os.strerror(number))
        self.pushed.append(Path(name).name)
        self.set(name, data)

    def shell(self, command, hung_up):
        """Runs a command with every absolute path moved into the folder, until adb leaves."""
        if ".." in command:
            return 1, b"the test phone has nothing above its root\n"
        root = shlex.quote(str(self.root))
        command = re.sub(r"(?<![\w.*/-])/(?!dev/null)", lambda _: f"{root}/", command)
        command, programs = re.subn(r"(?<= )\./", "execute ./", command)
        self.runs += programs
        if programs and self.before_run:
            self.before_run(self.runs)
        limits = "ulimit -c 0; " + "trap '' XFSZ; ulimit -f 0; " * self.refuses_writes
        with subprocess.Popen(
            [self.need("mksh"), "-c", limits + command],
            cwd=self.root,
            env={"PATH": str(self.path("/system/bin")), "TMPDIR": str(self.root)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as process:
            while not hung_up.is_set():
                try:
                    output = process.communicate(timeout=0.2)[0]
                    return process.returncode, output.replace(bytes(self.root), b"")
                except subprocess.TimeoutExpired:
                    continue
            os.killpg(process.pid, signal.SIGKILL)
        raise EOFError
