"""The ARM kernels' modelled and counted figures, and the tools that give them."""

import re
import sys

import pytest
from msgspec import structs
from support import ROOT, failures, run

from hardware.libraries import library
from mobilegemm.codegen.library import library_sources
from mobilegemm.devices.qemu import Qemu
from mobilegemm.hardware.target import load_target
from mobilegemm.layers.gru import GruForm
from mobilegemm.measure.cases.gemm import Linear
from mobilegemm.measure.cases.qgemm import QLinear
from mobilegemm.measure.cases.recurrent import Recurrent
from mobilegemm.measure.jobs.job import Settings
from mobilegemm.measure.verifying.verify import builtin_checks
from mobilegemm.recipes.recipe import Recipe
from mobilegemm.toolchain.build import build_sources
from scripts.arm.counts import Counter
from scripts.arm.cycles import big_core_cycles, in_order_cycles
from scripts.arm.loops import HotLoop
from scripts.arm.machine import Machine

ABIS = ["armeabi-v7a", "arm64-v8a"]


def main_loop(loops, unit, function, pipeline=None):
    found = [x for x in loops if (x.unit, x.function) == (unit, function)]
    found = [x for x in found if (pipeline in x.pipelines if pipeline else not x.pipelines)]
    return max(found, key=lambda loop: loop.products)


@pytest.mark.parametrize("unit, kind", [("f32_neon", "f32"), ("i8_neon_dot", "i8")])
def test_arm64_main_loops_reach_the_peak_of_a_big_core(need, loops, unit, kind):
    need("llvm-mca-19")
    tiles = ("1x32", "2x16", "3x16", "4x16", "5x8", "6x8", "7x8", "8x8")
    found = [main_loop(loops("arm64-v8a"), unit, f"{kind}_gemm_{tile}") for tile in tiles]
    for loop, cycles in zip(found, big_core_cycles(found), strict=True):
        assert 0.95 <= loop.products / 2 / cycles <= 1, loop.function


@pytest.mark.parametrize(
    "abi, unit, function, pipeline, share",
    [
        ("arm64-v8a", "f32_neon", "f32_gemm_8x8", "a55", 0.99),
        ("arm64-v8a", "i8_neon_dot", "i8_gemm_8x8", "a55", 0.99),
        ("arm64-v8a", "f32_neon", "f32_gemm_8x8", "a53", 0.72),
        ("arm64-v8a", "f32_neon", "f32_gemm_6x8", "a53", 0.75),
        ("arm64-v8a", "f32_neon", "f32_gemm_1x32", "a53", 0.47),  # its loads allow a half
        ("arm64-v8a", "i8_neon", "i8_gemm_4x16", "a53", 0.52),  # its additions allow two thirds
        ("armeabi-v7a", "f32_neon_vfpv4", "f32_gemm_4x8", "a55", 0.99),
        ("armeabi-v7a", "f32_neon_vfpv4", "f32_gemm_4x8", "a53", 0.66),
        ("armeabi-v7a", "i8_neon_dot", "i8_gemm_4x8", "a55", 0.99),
    ],
)
def test_share_of_an_in_order_cores_peak(loops, abi, unit, function, pipeline, share):
    loop = main_loop(loops(abi), unit, function, pipeline)
    assert share <= loop.products / in_order_cycles(loop, pipeline) <= 1


FMLA = [f"fmla v{n}.4s, v0.4s, v1.s[0]" for n in range(8, 14)]
HALF_LOAD, WORD_LOAD, INSERT = "ldr d2, [x0]", "ldr x1, [x0, #8]", "mov v3.d[1], x2"


@pytest.mark.parametrize(
    "lines, a53, a55",
    [
        (FMLA, 6, 6),
        (FMLA[:1], 4, 4),  # one sum waits for itself
        ([FMLA[0], WORD_LOAD, *FMLA[1:]], 6, 6),
        ([HALF_LOAD, INSERT, *FMLA[:3], HALF_LOAD, INSERT, *FMLA[3:]], 8, 8),
        ([FMLA[0], INSERT, *FMLA[1:]], 7, 6),
        ([FMLA[0], HALF_LOAD, *FMLA[1:]], 11, 6),  # the A53's load waits for a gap
        (["ldr q2, [x0]", *FMLA[:2]], 4, 4),
        (["ldp q2, q3, [x0]", "ldp q4, q5, [x0]"], 8, 8),
    ],
)
def test_the_issue_rules(lines, a53, a55):
    loop = HotLoop("aarch64", "", "", (), tuple(lines), "sp")
    assert (in_order_cycles(loop, "a53"), in_order_cycles(loop, "a55")) == (a53, a55)


@pytest.mark.parametrize("abi", ABIS)
def test_verify_reaches_each_in_order_loop(need, abi):
    """Each one is made to exit with a status of its own."""
    recipe = library(abi).recipe
    need(recipe.target.emulator.program)
    sources, statuses = library_sources(recipe), {}
    for file in [file for file in sources.units if "in_order_" in sources.files[file]]:

        def exits(match, file=file):
            kernel = re.findall(r"static void (?:add_)?(\w+)\(", match.string[: match.start()])[-1]
            tier = re.search("neon[a-z0-9_]*", file)[0].replace("_", "-")
            statuses[tier, f"{match[1].lower()}_{kernel}"] = status = 10 + len(statuses)
            return f"{match[0]} if (columns) exit({status});"

        text = re.sub(r"MG_PIPELINE_(A\d+).*{", exits, sources.files[file])
        sources.files[file] = f"void exit(int);\n{text}"
    checks = {
        tier: list({c.kernel: c for c in cases if (tier, c.kernel) in statuses}.values())
        for tier, cases in builtin_checks(recipe).items()
    }
    built, found = build_sources(recipe, sources), {}
    for tier, cases in checks.items():
        for _, failure in failures(Qemu(), built, {tier: cases}) if cases else ():
            found[tier, failure.case.kernel] = int(failure.problem.split()[-1])
    assert found == statuses and len(found) > 10


@pytest.mark.parametrize("abi", ABIS)
@pytest.mark.parametrize(
    "script", [Linear(4, 64, 256), QLinear(4, 64, 256), Recurrent(GruForm(64, 64), 3, 2)], ids=type
)
def test_a_cores_schedule_selects_its_loops(abi, script):
    """An A55's loops load in halves, so they take more instructions."""
    tier = "neon-vfpv4" if abi == "armeabi-v7a" else "neon"
    counter = Counter(library(abi))
    big, little = (
        counter.count(script.case(), Settings(tier, core)) for core in ("cortex-a76", "cortex-a55")
    )
    assert little > 1.1 * big


def test_a_target_can_do_without_the_in_order_loops():
    target = structs.replace(load_target("arm64-v8a"), in_order=("a55",))
    text = "".join(library_sources(Recipe(target)).files.values())
    assert set(re.findall(r"in_order_(\w+)_%", text)) == {"a55"}


def test_x18_is_left_alone(need):
    listing = run(need("llvm-objdump-19"), "-d", library("arm64-v8a").shared_library())
    assert re.search(r"\bx17\b", listing) and not re.search(r"\b[wx]18\b", listing)


@pytest.mark.parametrize(
    "arch, code, start",
    [
        ("aarch64", "000400f1 e1ffff54 c0035fd6", 0),  # subs, b.ne, ret
        ("arm", "b0f10100 fcd1 7047", 1),  # the same in Thumb, with one wide instruction
    ],
)
def test_instructions_are_counted_exactly(arch, code, start):
    machine = Machine(arch)
    machine.watched = "count_down"
    machine.symbols["count_down"] = address = machine.place(bytes.fromhex(code)) + start
    machine.call(address, 50)
    assert machine.counts == [2 * 50 + 1]


def test_fewer_instructions_than_eigen_and_gemmlowp(need):
    need("/usr/include/eigen3/Eigen/Core"), need("/usr/include/gemmlowp/public/gemmlowp.h")
    script = ROOT / "scripts" / "arm_report.py"
    report = run(
        sys.executable, script, "counts", "1x192x64", "16x400x200", env={"PYTHONPATH": ROOT}
    )
    worst = re.findall(r"(Eigen|gemmlowp) +Ratio.*?worst ([\d.]+)", report, re.S)
    assert len(worst) == 2 * len(ABIS)
    assert all(float(ratio) >= {"Eigen": 1.3, "gemmlowp": 1.5}[peer] for peer, ratio in worst), (
        report
    )
