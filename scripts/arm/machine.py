"""Shared libraries running in unicorn, which counts the instructions that a function executes."""

import io
import struct
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import unicorn
from elftools.elf.elffile import ELFFile
from unicorn import arm64_const, arm_const

_IMPORTS, _STACK_TOP, _MEMORY = 0x10000, 0x100000, 1 << 30
_RETURN = _IMPORTS - 16
_RELATIVE = {"aarch64": 1027, "arm": 23}


class Machine:
    """Imports are Python functions in `system`. They cost nothing, and a missing one raises."""

    def __init__(self, arch: str) -> None:
        self.arch, self.word = arch, struct.Struct("<Q" if arch == "aarch64" else "<I")
        if arch == "aarch64":
            self.cpu = unicorn.Uc(unicorn.UC_ARCH_ARM64, unicorn.UC_MODE_ARM)
            self.cpu.ctl_set_cpu_model(arm64_const.UC_CPU_ARM64_MAX)
            self._arguments = [getattr(arm64_const, f"UC_ARM64_REG_X{n}") for n in range(4)]
            self._link, self._stack = arm64_const.UC_ARM64_REG_LR, arm64_const.UC_ARM64_REG_SP
            leave = bytes.fromhex("c0035fd6")  # ret
        else:
            self.cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_ARM)
            self.cpu.ctl_set_cpu_model(arm_const.UC_CPU_ARM_MAX)
            self.cpu.reg_write(arm_const.UC_ARM_REG_FPEXC, 1 << 30)  # switches NEON on
            self._arguments = [getattr(arm_const, f"UC_ARM_REG_R{n}") for n in range(4)]
            self._link, self._stack = arm_const.UC_ARM_REG_LR, arm_const.UC_ARM_REG_SP
            leave = bytes.fromhex("1eff2fe1")  # bx lr
        self.cpu.mem_map(0x1000, _MEMORY)
        self.cpu.mem_write(_IMPORTS, leave * 1024)
        self.cpu.hook_add(unicorn.UC_HOOK_BLOCK, self._enter_block)
        self.symbols: dict[str, int] = {}
        self.counts: list[int] = []
        """Of each call so far of the function named in `watched`."""
        self.watched = ""
        self.by_block: Counter[int] = Counter()
        """The same instructions, by the address of their basic block."""
        self.bases: dict[Path, int] = {}
        self._free = _STACK_TOP
        self._imports: list[str] = []
        self._sizes: dict[tuple[int, int], int] = {}
        self._caller = 0
        self.system: dict[str, Callable[..., int | None]] = {
            "malloc": lambda size, *_: self.allocate(size),
            "free": lambda *_: None,
            "memcpy": lambda to, source, size, _: self.write(to, self.read(source, size)),
            "memset": lambda to, value, size, _: self.write(to, bytes([value & 0xFF]) * size),
        }
        self.system["memmove"] = self.system["memcpy"]

    def allocate(self, size: int) -> int:
        start, self._free = self._free, (self._free + size + 4096) & -4096
        if self._free > _MEMORY:
            raise MemoryError("the emulated machine has 1 GB")
        return start

    @contextmanager
    def borrowed_memory(self) -> Iterator[None]:
        """Takes back all that is allocated within it."""
        start = self._free
        yield
        self._free = start

    def read(self, address: int, size: int) -> bytes:
        return bytes(self.cpu.mem_read(address, size))

    def text(self, address: int) -> str:
        return self.read(address, 256).partition(b"\0")[0].decode()

    def write(self, address: int, data: bytes) -> int:
        self.cpu.mem_write(address, data)
        return address

    def place(self, data: bytes) -> int:
        return self.write(self.allocate(len(data) + 1), data)

    def words(self, *values: int) -> int:
        return self.place(b"".join(map(self.word.pack, values)))

    def load(self, path: Path) -> int:
        """Links it to the libraries loaded before it, and returns its entry point."""
        elf = ELFFile(io.BytesIO(path.read_bytes()))
        segments = list(elf.iter_segments("PT_LOAD"))
        base = self.allocate(max(segment["p_vaddr"] + segment["p_memsz"] for segment in segments))
        self.bases[path] = base
        for segment in segments:
            self.write(base + segment["p_vaddr"], segment.data())
        table = list(elf.get_section_by_name(".dynsym").iter_symbols())
        for symbol in table:
            if symbol["st_shndx"] != "SHN_UNDEF":
                self.symbols[symbol.name] = base + symbol["st_value"]
            elif symbol.name not in self.symbols:
                self.symbols[symbol.name] = _IMPORTS + 4 * len(self._imports)
                self._imports.append(symbol.name)
        for section in (*elf.iter_sections("SHT_REL"), *elf.iter_sections("SHT_RELA")):
            for entry in section.iter_relocations():
                at = base + entry["r_offset"]
                if entry["r_info_type"] == _RELATIVE[self.arch]:
                    (stored,) = self.word.unpack(self.read(at, self.word.size))
                    value = base + entry.entry.get("r_addend", stored)
                else:
                    name = table[entry["r_info_sym"]].name
                    value = self.symbols[name] + entry.entry.get("r_addend", 0)
                self.write(at, self.word.pack(value))
        return int(base + elf["e_entry"])

    def call(self, address: int, *arguments: int) -> int:
        for register, value in zip(self._arguments, arguments, strict=False):
            self.cpu.reg_write(register, value)
        for index, value in enumerate(arguments[4:]):
            if self.arch == "aarch64":
                self.cpu.reg_write(getattr(arm64_const, f"UC_ARM64_REG_X{4 + index}"), value)
            else:
                self.write(_STACK_TOP - 64 + 4 * index, self.word.pack(value))
        self.cpu.reg_write(self._stack, _STACK_TOP - 64)
        self.cpu.reg_write(self._link, _RETURN)
        self.cpu.emu_start(address, _RETURN)
        self._caller = 0
        return int(self.cpu.reg_read(self._arguments[0]))

    def _instructions(self, address: int, size: int) -> int:
        if self.arch == "aarch64" or not self.cpu.reg_read(arm_const.UC_ARM_REG_CPSR) & 0x20:
            return size // 4
        code, count, at = self.read(address, size), 0, 0
        while at < size:  # a Thumb instruction's first bits say whether it takes four bytes
            count, at = count + 1, at + (4 if code[at + 1] >= 0xE8 else 2)
        return count

    def _enter_block(self, cpu: unicorn.Uc, address: int, size: int, _: object) -> None:
        if address < _STACK_TOP:
            name = self._imports[(address - _IMPORTS) // 4]
            result = self.system[name](*map(cpu.reg_read, self._arguments))
            cpu.reg_write(self._arguments[0], (result or 0) % (1 << 8 * self.word.size))
        elif address == self._caller:
            self._caller = 0
        else:
            if not self._caller and address == self.symbols.get(self.watched, 0) & ~1:
                self._caller = cpu.reg_read(self._link) & ~1
                self.counts.append(0)
            if self._caller:
                if (address, size) not in self._sizes:
                    self._sizes[address, size] = self._instructions(address, size)
                self.counts[-1] += self._sizes[address, size]
                self.by_block[address] += self._sizes[address, size]
