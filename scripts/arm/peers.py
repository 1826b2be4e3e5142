"""Eigen and gemmlowp from Debian's headers, cross-built with our compiler and counted alike."""

from pathlib import Path

import numpy as np

from mobilegemm.hardware.isa import Isa
from mobilegemm.hardware.target import Target
from mobilegemm.toolchain.cache import cached, digest
from mobilegemm.toolchain.link import Linker
from mobilegemm.toolchain.tools import bundled_tools, run, zig

from .machine import Machine

ZERO_POINT = 120
_SOURCE = Path(__file__).with_name("peers.cc")
_TRIPLES = {"aarch64": "aarch64-linux-musl", "arm": "arm-linux-musleabihf"}
_CPUS = {"aarch64": "generic", "arm": "generic+v7a+neon+thumb_mode"}
_PEER_FLAGS = {
    "Eigen": ("-DWITH_EIGEN", "-I/usr/include/eigen3"),
    "gemmlowp": ("-idirafter", "/usr/include", f"-DZERO_POINT={ZERO_POINT}"),
}


def _library(peer: str, target: Target, isa: Isa) -> Path:
    """zig has the C++ headers for musl. What they leave to a library, `Machine` provides."""
    features = {"neon-vfpv4": "+vfp4", "neon-dot": "+v8_2a+dotprod"}.get(isa.name, "")
    flags = ["-target", _TRIPLES[target.arch], f"-mcpu={_CPUS[target.arch]}{features}"]
    flags += ["-O3", "-g0", "-w", "-DNDEBUG", "-fPIC", "-fno-exceptions", "-fno-threadsafe-statics"]
    flags += ["-fno-stack-protector", *_PEER_FLAGS[peer]]
    folder = cached(
        digest(bundled_tools().identity, _SOURCE.read_text(), *flags),
        lambda entry: run([zig(), "c++", *flags, "-c", _SOURCE, "-o", "peer.o"], entry),
    )
    linker = Linker(target, bundled_tools())
    helpers = [linker.support("builtins.c")] if target.arch == "arm" else []
    return linker.bare_library("peer.so", folder / "peer.o", *helpers)


class Peer:
    def __init__(self, name: str, target: Target, isa: Isa) -> None:
        self.name, self._machine = name, Machine(target.arch)
        machine = self._machine
        machine.load(_library(name, target, isa))
        machine.watched = "product"

        def posix_memalign(cell: int, _: int, size: int, __: int) -> None:
            machine.write(cell, machine.word.pack(machine.allocate(size)))

        machine.system |= dict.fromkeys(("_Znwm", "_Znwj"), machine.system["malloc"])
        machine.system |= {"posix_memalign": posix_memalign, "sysconf": lambda *_: 1}

    def count(self, m: int, n: int, k: int, a_transposed: bool, b_transposed: bool) -> int:
        """Of its second such call, whose result is checked."""
        machine, rng, floats = self._machine, np.random.default_rng(0), self.name == "Eigen"
        a, b = rng.integers(1, 256, (m, k)), rng.integers(1, 256, (k, n))
        stored = (a.T if a_transposed else a, b.T if b_transposed else b)
        typed = (np.float32(x - ZERO_POINT) if floats else np.uint8(x) for x in stored)
        operands = [*(machine.place(x.tobytes()) for x in typed), machine.allocate(4 * m * n)]
        call = machine.words(m, n, k, a_transposed, b_transposed, *operands)
        for _ in range(2):
            machine.call(machine.symbols["product"], call)
        c = np.frombuffer(machine.read(operands[2], 4 * m * n), np.float32 if floats else np.int32)
        expected = (a - ZERO_POINT) @ (b - ZERO_POINT)
        np.testing.assert_allclose(c.reshape(m, n), expected, atol=k / 16 * floats)
        return machine.counts[-1]

    def count_layer(self, m: int, n: int, k: int) -> int:
        """With the better layout of its weights."""
        return min(self.count(m, n, k, False, transposed) for transposed in (False, True))
