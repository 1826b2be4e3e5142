"""verify on every ABI, and proof that it notices faults."""

import re

import pytest
from support import cli, failures, quick_host

from mobilegemm.codegen.library import library_sources
from mobilegemm.devices.qemu import Qemu
from mobilegemm.hardware.target import host_target, load_target
from mobilegemm.measure.verifying.verify import builtin_checks
from mobilegemm.recipes.recipe import Recipe
from mobilegemm.toolchain import build as toolchain


def tier_lines(output):
    return dict(re.findall(r"^  ([\w-]+): (.*)$", output, re.M))


def test_host():
    lines = tier_lines(cli("verify").stdout)
    assert list(lines) == list(host_target().tiers)
    assert lines[host_target().tiers[0]].endswith("passed")


@pytest.mark.parametrize("target", ["armeabi-v7a", "arm64", "x86", "x86_64", "linux-armhf"])
def test_every_tier_under_qemu(need, target):
    need(load_target(target).emulator.program)
    lines = tier_lines(cli("verify", "--target", target, "--device", "qemu").stdout)
    assert list(lines) == list(load_target(target).tiers)
    assert all(line.endswith("passed") for line in lines.values())


@pytest.mark.parametrize(
    "cpu, passed",
    [
        ("cortex-a9", ["neon"]),
        ("cortex-a7", ["neon", "neon-vfpv4"]),
        ("cortex-a53", ["neon"]),
        ("cortex-a76", ["neon", "neon-dot", "neon-fp16"]),
        ("Nehalem", ["sse4"]),
    ],
)
def test_an_older_cpu_runs_its_tiers_and_lists_the_rest(need, cpu, passed):
    need("qemu-arm")
    lines = tier_lines(cli("verify", "--device", f"qemu:{cpu}").stdout)
    assert [tier for tier, line in lines.items() if line.endswith("passed")] == passed
    assert all(re.match(r"not run.*: \w+", lines[tier]) for tier in lines.keys() - passed)


def broken(recipe, file, old, new):
    sources = library_sources(recipe)
    sources.files[file], count = re.subn(old, new, sources.files[file])
    assert count
    return toolchain.build_sources(recipe, sources)


@pytest.mark.parametrize(
    "target, tier, family",
    [
        ("armeabi-v7a", "neon", "f32"),
        ("arm64", "neon", "f32"),
        ("x86", "ssse3", "f32"),
        ("x86_64", "avx2", "f32"),
        ("armeabi-v7a", "neon-dot", "i8"),
        ("arm64", "neon-i8mm", "i8"),
        ("x86_64", "avx2", "i8"),
        ("arm64", "neon", "f16"),
    ],
)
def test_each_kernel_is_reached_by_its_own_cases(need, target, tier, family):
    """Each kernel is made to exit with a status of its own."""
    recipe = Recipe(load_target(target))
    need(recipe.target.emulator.program)
    name = rf"{family}_(?:gemm|dot)\w+"
    cases = [c for c in builtin_checks(recipe)[tier] if re.match(name, c.kernel)]
    kernels = sorted({case.kernel for case in cases})
    sources, file = library_sources(recipe), f"{family}_{tier.replace('-', '_')}.c"
    assert kernels == sorted(re.findall(rf"static void ({name})\(", sources.files[file]))
    sources.files[file] = "void exit(int);\n" + re.sub(
        rf"static void ({name})\([^{{]*{{",
        lambda match: f"{match[0]} if (columns) exit({10 + kernels.index(match[1])});",
        sources.files[file],
    )
    first_few = [case for k in kernels for case in [c for c in cases if c.kernel == k][:2]]
    found = failures(Qemu(), toolchain.build_sources(recipe, sources), {tier: first_few})
    assert [failure.problem for _, failure in found] == [
        f"exited with status {10 + kernels.index(case.kernel)}" for case in first_few
    ]


@pytest.mark.parametrize(
    "file, old, new, message",
    [
        ("f32_portable.c", r"s1_1 \*= alpha;", "", "values are wrong"),
        ("f32.c", r"\? 0 : width - count", "? 0 : 0", "crashed: Segmentation fault"),
        (
            "f32_copy.h",
            r"floor\), columns - whole",
            "floor), row + 1 < rows ? LANES - 1 : columns - whole",
            "between the rows",
        ),
    ],
)
def test_a_broken_library_fails(monkeypatch, tmp_path, file, old, new, message):
    target = quick_host(tmp_path)
    build = broken(Recipe(load_target(str(target))), file, old, new)
    monkeypatch.setattr(toolchain, "build", lambda *_: build)
    output = cli("verify", "--target", target, status=1).stdout
    assert "FAILED" in output and message in output


def test_bench_times_the_host_and_never_an_emulator(need):
    need("qemu-aarch64")
    row = r"^linear 32x32x32 +([\d.]+ )?.*correct"
    assert re.search(row, cli("bench", "--threads", 2).stdout, re.M)[1]
    emulated = cli("bench", "--device", "qemu:cortex-a53").stdout
    assert not re.search(row, emulated, re.M)[1] and "an emulator gives no speed" in emulated
