"""Recognizing ARM cores. qemu shows the library a /proc/cpuinfo of the test's own."""

import os
from dataclasses import replace

import pytest

from mobilegemm.c_api.api import tier_ids
from mobilegemm.devices.qemu import Qemu
from mobilegemm.errors import InputError
from mobilegemm.hardware.target import load_target
from mobilegemm.measure.cases.gemm import Linear
from mobilegemm.measure.jobs.job import Settings
from mobilegemm.measure.jobs.runner import open_runner
from mobilegemm.recipes.recipe import Options, Recipe
from mobilegemm.recipes.tuning import Entry, Tuning
from mobilegemm.recipes.workload import Workload
from mobilegemm.toolchain.build import build

FEATURES = "fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm asimddp"
BOARD = "Hardware\t: Qualcomm Technologies, Inc SM8150\nRevision\t: 0000\n"


def selected_core(runner, settings=None):
    """The name of the core whose schedule a job with these settings gets."""
    job, names, size = runner.job(settings or Settings()), [], 65
    name = job.buffer(bytes(size))
    job.call("mg_core_selected", context=job.context(), name=name, size=size)
    job.read(name, names.append)
    assert runner.run([job]) == [None]
    return names[0].rstrip(b"\0").decode()


def part(implementer, number, variant=13):
    return (
        f"Features\t: {FEATURES}\nCPU implementer\t: {implementer:#04x}\nCPU architecture: 8\n"
        f"CPU variant\t: {variant:#x}\nCPU part\t: {number:#05x}\nCPU revision\t: 14\n\n"
    )


def cpuinfo(parts, board=BOARD):
    """A modern kernel's text, where None is a processor that is switched off."""
    blocks = (f"processor\t: {n}\nBogoMIPS\t: 38.40\n{part(*p)}" for n, p in enumerate(parts) if p)
    return "Processor\t: AArch64 Processor rev 14 (aarch64)\n" + "".join(blocks) + board


def old_cpuinfo(count, only_part):
    blocks = (f"processor\t: {n}\nBogoMIPS\t: 38.40\n\n" for n in range(count))
    return f"Processor\t: ARMv7 Processor rev 3 (v7l)\n{''.join(blocks)}{part(*only_part)}{BOARD}"


@pytest.fixture(scope="module", params=["armeabi-v7a", "arm64-v8a"])
def plain_runner(request, need):
    target = load_target(request.param)
    need(target.emulator.program)
    with open_runner(Qemu(), build(Recipe(target))) as opened:
        yield opened


@pytest.fixture
def runner(plain_runner, tmp_path):
    """Finds system files under tmp_path first, and logs its system calls there."""
    qemu, *rest = plain_runner.workspace.launcher
    launcher = [qemu, "-L", str(tmp_path), "-strace", "-D", str(tmp_path / "log"), *rest]
    return replace(plain_runner, workspace=replace(plain_runner.workspace, launcher=launcher))


@pytest.fixture
def chip(tmp_path):
    """Pins the test to one processor, and gives a function that describes the chip around it."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed, key=lambda n: n or 256)})

    def describe(text, count, more=None):
        files = {"present": f"0-{count - 1}"} | (more or {})
        files = {f"sys/devices/system/cpu/{name}": f"{x}\n" for name, x in files.items()}
        files["proc/cpuinfo"] = text
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content)

    (describe.here,) = os.sched_getaffinity(0)
    yield describe
    os.sched_setaffinity(0, allowed)


A53, A55, A76, KRYO_SILVER = (0x41, 0xD03), (0x41, 0xD05), (0x41, 0xD0B), (0x51, 0x805)


@pytest.mark.parametrize(
    "here, others, expected",
    [
        (A53, A53, "cortex-a53"),
        (A55, A76, "cortex-a55"),
        (A76, A55, "cortex-a76"),
        (KRYO_SILVER, (0x51, 0x804), "cortex-a55"),
        ((0x51, 0x801), (0x51, 0x800), "cortex-a53"),
        ((0x53, 0x002), A55, "exynos-m3"),
        ((0x53, 0x0FF), A55, "generic"),
        ((*A55, 0), A55, "cortex-a55r0"),
        ((*A55, 1), (*A55, 0), "cortex-a55"),
        ((*A76, 0), A55, "cortex-a76"),
        ((0x51, 0x803), (0x51, 0x802), "cortex-a55r0"),
        ((0x48, 0xD40), A55, "cortex-a76"),  # from ARM, that part is the Neoverse V1
        ((0x51, 0x001), (0x51, 0x001), "oryon"),
        ((0x41, 0xD85), (0x41, 0xD87), "cortex-x925"),
        ((0x48, 0xD03), A53, "generic"),  # another maker's part with the A53's number
        (None, A53, "generic"),
        (A53, None, "cortex-a53"),
    ],
)
def test_the_threads_own_core_is_chosen(runner, chip, here, others, expected):
    parts = [others] * chip.here + [here] + [others] * 6
    chip(cpuinfo(parts), len(parts))
    assert selected_core(runner) == expected


def test_big_cores_that_are_switched_off_are_not_taken_for_little_ones(runner, chip):
    chip(cpuinfo([A53] * chip.here), chip.here + 4)
    assert selected_core(runner) == "generic"


def test_an_old_kernel_gives_one_part_for_all(runner, chip):
    chip(old_cpuinfo(chip.here + 4, (0x41, 0xC07)), chip.here + 4)
    assert selected_core(runner) == "cortex-a7"


@pytest.mark.parametrize("khz, expected", [(1500, "cortex-a53"), (2000, "generic"), (0, "generic")])
def test_but_not_for_a_second_cluster_that_may_differ(runner, chip, khz, expected):
    clocks = {f"cpu{n}/cpufreq/cpuinfo_max_freq": x for n, x in ((0, 1500), (4, khz)) if x}
    chip(old_cpuinfo(chip.here + 8, A53), chip.here + 8, clocks)
    assert selected_core(runner) == expected


def test_short_calls_take_the_biggest_core_that_can_run_them(runner, chip):
    chip(cpuinfo([(0x41, 0xD46), (0x41, 0xD47), (0x41, 0xD4E)]), 3, {"aarch32_el0": "0-1"})
    target, counts = runner.build.recipe.target, {"cortex-a710": 2, "cortex-x3": 3}
    entries = [Entry(target.name, "neon", core, threads=n) for core, n in counts.items()]
    options = Options(workload=Workload("", ()), tuning=Tuning({x.key: x for x in entries}))
    with open_runner(Qemu(), build(Recipe(target, options))) as tuned:
        tuned = replace(
            tuned, workspace=replace(tuned.workspace, launcher=runner.workspace.launcher)
        )
        job, found = tuned.job(Settings("neon")), []
        threads = job.buffer(bytes(4))
        job.call("mg_tuned_threads", context=job.context(), threads=threads)
        job.read(threads, found.append)
        assert tuned.run([job]) == [None]
    assert found[0][0] == (2 if target.arch == "arm" else 3)


def has_dot(runner, cpu):
    launcher = list(runner.workspace.launcher)
    launcher[launcher.index("-cpu") + 1] = cpu
    runner = replace(runner, workspace=replace(runner.workspace, launcher=launcher))
    job, statuses = runner.job(Settings()), []
    job.call("mg_tier_supported", statuses.append, tier=tier_ids()["neon-dot"])
    assert runner.run([job]) == [None]
    return statuses == [0]


A55_R1, A75 = (*A55, 1), (0x41, 0xD0A)
# ARMv8 CPUs for which qemu reports no dot product, as an old kernel would, and then older ones.
SILENT, OLDER = {"arm": "max", "aarch64": "a64fx"}, {"arm": "cortex-a7", "aarch64": "cortex-a53"}


@pytest.mark.parametrize(
    "parts, name, in_32_bits, in_64_bits",
    [
        ([KRYO_SILVER, (0x51, 0x804)], "Qualcomm Technologies, Inc SM8150", True, True),
        ([A55_R1, (0x48, 0xD40)], "", True, True),
        ([A55_R1, (0x53, 0x003)], "", True, True),
        ([A55_R1, (*A75, 2)], "MT6779", True, True),
        ([A55_R1, (*A75, 1)], "MT6779", False, False),
        ([(*A55, 0), A76], "", False, False),
        ([A55_R1, (0x53, 0x002)], "", False, False),
        ([(0x51, 0x803), (0x51, 0x802)], "Qualcomm Technologies, Inc SDM845", False, False),
        ([A53, A53], "MT6762", False, False),
        ([A55_R1, None], "MT6779", False, False),
        ([A55_R1, A55_R1], "Spreadtrum SC9863a", False, True),
        ([A55_R1, (*A75, 3)], "Unisoc T310", False, True),
        ([A55_R1, (*A75, 3)], "Unisoc UMS312", False, True),
        ([A55_R1, (*A75, 3)], "Unisoc T610", True, True),
        ([A55_R1, A55_R1], "", False, True),
        ([A55_R1, A55_R1], "Generic DT based system", False, True),
    ],
)
def test_ids_show_a_dot_product_that_the_kernel_is_too_old_to_report(
    runner, chip, parts, name, in_32_bits, in_64_bits
):
    chip(cpuinfo(parts, name and f"Hardware\t: {name}\n"), len(parts))
    arch = runner.build.recipe.target.arch
    assert has_dot(runner, SILENT[arch]) == (in_32_bits if arch == "arm" else in_64_bits)


def test_ids_are_not_believed_of_an_older_architecture(runner, chip):
    chip(cpuinfo([A76] * 4), 4)
    assert not has_dot(runner, OLDER[runner.build.recipe.target.arch])


@pytest.mark.parametrize(
    "text",
    ["", "CPU part\t: 0xd03\n", "x" * 9000, "processor\t: 99999999999\n" + part(*A53)],
    ids=["empty", "no processor", "one long line", "huge number"],
)
def test_a_text_that_names_no_core_gives_the_generic_one(runner, chip, text):
    chip(text, 4)
    assert selected_core(runner) == "generic"


def test_a_context_forces_a_core(runner, chip):
    chip(cpuinfo([A53] * 300), 300)
    assert selected_core(runner) == "cortex-a53"
    assert selected_core(runner, Settings(core="cortex-x1")) == "cortex-x1"


@pytest.mark.parametrize(
    "others, shape, calls",
    [(A55, (8, 256, 256), 0), (A76, (1, 32, 32), 0), (A76, (8, 999, 999), 1)],
)
def test_only_a_large_call_on_a_mixed_chip_asks_the_system(
    runner, chip, tmp_path, others, shape, calls
):
    chip(cpuinfo([A55] * (chip.here + 1) + [others]), chip.here + 2)
    assert runner.run([Linear(*shape).case().job(runner.api, Settings())]) == [None]
    log = (tmp_path / "log").read_text()
    assert (log.count("/proc/cpuinfo"), log.count("getcpu")) == (1, calls)


def test_a_target_file_changes_one_key_of_a_core_and_adds_another_core(tmp_path):
    path = tmp_path / "board.toml"
    text = 'format = 1\nbased_on = "arm64-v8a"\n[cores.cortex-a53]\nblock_kb = 32\n[cores.new]\n'
    path.write_text(text + "ids = [0x53_002]\n")
    target = load_target(str(path))
    schedules = target.schedules(target.isas[0])
    assert (schedules["cortex-a53"].block_kb, schedules["cortex-a53"].pipeline) == (32, "a53")
    assert schedules["new"] == schedules["generic"]
    assert target.core_named(0x53, 0x002) == "new"
    path.write_text(text + "ids = [0x41_D05]\n")
    assert load_target(str(path)).core_named(0x41, 0xD05, variant=0) == "new"
    path.write_text(text + "ids = [0x41_D03]\n[cores.other]\nids = [0x41_D03]\n")
    with pytest.raises(InputError, match="0x41d03"):
        load_target(str(path))


def test_the_first_a55_gets_the_a53s_loops():
    target = load_target("arm64-v8a")
    schedules = target.schedules(target.isas[0])
    pipelines = [schedules[target.core_named(*A55, variant)].pipeline for variant in (0, 1)]
    assert pipelines == ["a53", "a55"]
