"""verify and bench through the real adb client and server, on test phones."""

import json
import os
import re
import signal
import statistics
import subprocess
import sys
import threading

import pytest
from phones.android import A55, A76, CPUS
from support import ROOT, cli

from mobilegemm.codegen.library import library_sources
from mobilegemm.devices import adb
from mobilegemm.hardware.target import host_target, load_target
from mobilegemm.measure.cases.gemm import Gemm
from mobilegemm.measure.jobs import runner
from mobilegemm.measure.timing import bench
from mobilegemm.measure.verifying import verify
from mobilegemm.recipes.recipe import Recipe
from mobilegemm.toolchain import build as toolchain

LAYERS = {"first": Gemm(3, 20, 9), "second": Gemm(4, 20, 9), "third": Gemm(5, 20, 9, c="padded")}
ARM_32 = {"abis": ("armeabi-v7a", "armeabi"), "cpu": "cortex-a7"}
NATIVE = {"abis": ("x86_64",), "cpu": ""}
VIRTUAL = {"properties": {"ro.boot.qemu": "1"}}
native = pytest.mark.skipif(host_target().arch != "x86_64", reason="the phone borrows an x86 CPU")


@pytest.fixture(autouse=True)
def few_cases(monkeypatch):
    """test_verify.py runs the whole suites, on the same binaries."""
    cases = [script.case(name=name) for name, script in LAYERS.items()]
    monkeypatch.setattr(bench, "builtin_benchmarks", lambda recipe: cases)
    monkeypatch.setattr(verify, "builtin_checks", lambda r: dict.fromkeys(r.target.tiers, cases))


def bench_json(tmp_path, *arguments, status=0):
    """What the command printed, and its runs."""
    result = cli("bench", "--json", tmp_path / "out.json", *arguments, status=status)
    return result, json.loads((tmp_path / "out.json").read_text())["runs"]


def problems(run):
    return {layer["name"]: layer["problem"] for layer in run["layers"]}


def break_gemm(monkeypatch, statement, when="shape->m == 4"):
    recipe = Recipe(load_target("arm64-v8a"))
    sources = library_sources(recipe)
    sources.files["gemm.c"], count = re.subn(
        r"mg_status mg_gemm\([^{]*{", rf"\g<0> if ({when}) {statement};", sources.files["gemm.c"]
    )
    assert count == 1
    built = toolchain.build_sources(recipe, sources)
    monkeypatch.setattr(toolchain, "build", lambda *_: built)


@pytest.mark.parametrize(
    "fields, target, passed",
    [
        ({"cpu": "cortex-a76"}, "arm64-v8a", ["neon", "neon-dot", "neon-fp16"]),
        (ARM_32, "armeabi-v7a", ["neon", "neon-vfpv4"]),
        (ARM_32 | {"api": 21, "cpu": "cortex-a9"}, "armeabi-v7a", ["neon"]),
    ],
)
def test_a_phone_is_verified_on_its_own_abi(plug_in, fields, target, passed):
    phone = plug_in(**fields)
    output = cli("verify", "--device", "adb").stdout
    assert output.startswith(f"{target} on {phone.name}\n")
    assert re.findall(r"(\S+): 3 cases, passed", output) == passed


@pytest.mark.parametrize("api", [21, 33])
def test_only_what_changed_is_pushed(plug_in, api):
    phone = plug_in(api=api)
    home = phone.path("/data/local/tmp/mobilegemm-2000")

    def programs_pushed(*options):
        phone.pushed.clear()
        cli("verify", "--device", "adb", *options)
        return [name for name in phone.pushed if name != "jobs"]

    assert programs_pushed() == ["libmobilegemm.so", "runner"]
    assert programs_pushed() == []
    (home / "arm64-v8a-runner").write_bytes(b"cut short")
    (home / "run-1000-0a").mkdir()  # left by a disconnect long ago
    assert programs_pushed() == ["runner"]
    kept = sorted(path.name for path in home.iterdir())
    assert kept == ["arm64-v8a-libmobilegemm.so", "arm64-v8a-runner"]
    assert home.stat().st_mode & 0o777 == 0o700
    assert list(home.parent.iterdir()) == [home]


def test_choosing_among_phones(plug_in, monkeypatch):
    assert "no phone is attached" in cli("verify", "--device", "adb", status=1).stderr
    first, second = plug_in(), plug_in(**ARM_32)
    error = cli("verify", "--device", "adb", status=2).stderr
    assert first.name in error and second.name in error and "adb:all" in error
    for name in ("adb:absent", "adb:"):
        assert "no phone has the serial" in cli("verify", "--device", name, status=2).stderr
    monkeypatch.setenv("ANDROID_SERIAL", "absent")
    assert "ANDROID_SERIAL" in cli("verify", "--device", "adb", status=2).stderr
    monkeypatch.setenv("ANDROID_SERIAL", second.link.address)
    assert f"armeabi-v7a on {second.name}" in cli("verify", "--device", "adb").stdout
    assert not first.runs
    chosen = cli("verify", "--device", first.name, "--target", "armeabi-v7a").stdout
    assert f"armeabi-v7a on {first.name}" in chosen


def test_a_server_named_by_address_and_port(plug_in, monkeypatch):
    phone = plug_in()
    monkeypatch.delenv("ADB_SERVER_SOCKET")
    monkeypatch.setenv("ANDROID_ADB_SERVER_ADDRESS", "127.0.0.1")
    assert phone.name in cli("verify", "--device", "adb").stdout


def test_no_server_and_no_adb(need, monkeypatch):
    need("adb")
    assert "cannot reach the adb server" in cli("bench", "--device", "adb", status=1).stderr
    assert "cannot reach the adb server" in cli("doctor").stdout
    monkeypatch.setenv("PATH", "")
    assert "install it with" in cli("bench", "--device", "adb", status=1).stderr
    listing = cli("devices")
    assert "host" in listing.stdout and "adb is not on PATH" in listing.stderr


def test_two_phones_work_at_the_same_time(plug_in, tmp_path):
    both, met = threading.Barrier(2, timeout=25), []

    def meet(runs):
        if runs == 1:
            met.append(both.wait())

    phones = [plug_in(before_run=meet), plug_in(before_run=meet, **ARM_32)]
    _, runs = bench_json(tmp_path, "--device", "adb:all")
    assert sorted(met) == [0, 1]
    assert {run["device"]: run["target"] for run in runs} == {p.name: p.abis[0] for p in phones}
    assert all(problems(run) == dict.fromkeys(LAYERS, "") for run in runs)


def test_an_unauthorized_phone_does_not_stop_the_others(plug_in, tmp_path):
    locked, ready = plug_in(authorized=False), plug_in()
    result, runs = bench_json(tmp_path, "--device", "adb:all", status=1)
    assert f"{locked.name} is not usable (unauthorized): unlock it" in result.stderr
    assert f"arm64-v8a on {ready.name}" in result.stdout
    assert [(r["device"], len(r["layers"])) for r in runs] == [(locked.name, 0), (ready.name, 3)]
    for command in ("devices", "doctor"):
        assert re.search(rf"{locked.name} .*unauthorized", cli(command).stdout)
    assert re.search(
        rf"{ready.name} +Acme Handset 1, Android 13; Chip 9; 2 x", cli("devices").stdout
    )


def test_the_wrong_abi(plug_in):
    old = plug_in(**ARM_32)
    message = f"{old.name} can't run arm64-v8a: its ABIs are armeabi-v7a, armeabi"
    assert message in cli("verify", "--device", "adb", "--target", "arm64", status=2).stderr
    assert "can't run host" in cli("verify", "--device", "adb", "--target", "host", status=2).stderr
    new = plug_in()
    result = cli("verify", "--device", "adb:all", "--target", "arm64", status=1)
    assert message in result.stderr and f"arm64-v8a on {new.name}" in result.stdout
    assert not old.pushed


@pytest.mark.parametrize(
    "fields, status, message",
    [
        ({"api": 19, **ARM_32}, 2, "has API level 19, and needs Android 5"),
        ({"abis": ("riscv64",)}, 1, "runs only riscv64"),
        (
            ARM_32 | {"properties": {"ro.product.cpu.abilist": "arm64-v8a"}},
            1,
            "arm64-v8a does not start on adb:.*not executable",
        ),
    ],
)
def test_a_phone_that_cannot_run_the_library(plug_in, fields, status, message):
    plug_in(**fields)
    assert re.search(message, cli("verify", "--device", "adb", status=status).stderr)


@pytest.mark.parametrize(
    "fault, finished, message",
    [
        (lambda phone: setattr(phone, "refuses_pushes", True), 2, "its disk is full"),
        (lambda phone: setattr(phone, "refuses_writes", True), 1, "is the disk full"),
        (lambda phone: phone.link.unplug(), 1, "was disconnected"),
    ],
)
@pytest.mark.parametrize("api", [21, 33])
def test_a_fault_mid_run_keeps_what_was_finished(plug_in, tmp_path, api, fault, finished, message):
    """The first run finds the tiers, so the third is the second layer's."""
    phone = plug_in(api=api, before_run=lambda runs: runs == 3 and fault(phone), **VIRTUAL)
    report = tmp_path / "report.html"
    result, (run,) = bench_json(tmp_path, "--device", "adb", "--report", report, status=1)
    assert re.search(f"{phone.name}.*{message}", result.stderr) and message in run["error"]
    assert problems(run) == dict.fromkeys(list(LAYERS)[:finished], "")
    assert re.search("^first +correct", result.stdout, re.M)
    assert message in report.read_text() and ">first<" in report.read_text()


def test_a_disconnect_spares_finished_tiers_and_other_phones(plug_in):
    lost = plug_in(before_run=lambda runs: runs == 3 and lost.link.unplug())
    other = plug_in(**ARM_32)
    result = cli("verify", "--device", "adb:all", status=1)
    assert re.search(rf"{lost.name}\n  neon: .*passed\n(?!  )", result.stdout)
    assert re.search(rf"{other.name}\n(  .*passed\n){{2}}", result.stdout)
    assert f"could not finish arm64-v8a on {lost.name}\n" in result.stderr


def test_a_phone_that_stops_answering(plug_in, tmp_path, monkeypatch):
    def freeze_after_a_layer(*arguments):
        for layer in whole(*arguments):
            yield layer
            phone.link.frozen = True
            monkeypatch.setattr(adb, "TIMEOUT", 1)

    phone, whole = plug_in(**VIRTUAL), bench.bench
    monkeypatch.setattr(bench, "bench", freeze_after_a_layer)
    result, (run,) = bench_json(tmp_path, "--device", "adb", status=1)
    assert f"{phone.name} gave no answer in 1 s" in result.stderr
    assert problems(run) == {"first": ""}


def test_ctrl_c_stops_every_phone_and_keeps_their_results(plug_in, tmp_path):
    def interrupt_both(runs):
        if runs == 3:
            if both.wait() == 0:
                os.killpg(command.pid, signal.SIGINT)
            both.wait()

    both = threading.Barrier(2, timeout=100)
    phones = [plug_in(before_run=interrupt_both, **VIRTUAL) for _ in range(2)]
    program = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    program += "from mobilegemm.cli.main import main; main()"
    arguments = ["bench", "paddle-gru", "--device", "adb:all", "--json", tmp_path / "out.json"]
    command = subprocess.Popen(
        [sys.executable, "-c", program, *arguments], cwd=ROOT, start_new_session=True
    )
    assert command.wait(200) == 1
    runs = json.loads((tmp_path / "out.json").read_text())["runs"]
    assert [(problems(r), r["error"][-11:]) for r in runs] == [({"gates": ""}, "interrupted")] * 2
    assert not [run for phone in phones for run in phone.path("/data/local/tmp").glob("*/run-*")]


def test_ctrl_c_keeps_what_was_finished(plug_in, tmp_path, request):
    # A shell starts its background jobs with the signal ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    main = threading.main_thread().ident
    phone = plug_in(
        before_run=lambda n: n == 3 and signal.pthread_kill(main, signal.SIGINT), **VIRTUAL
    )
    _, (run,) = bench_json(tmp_path, "--device", "adb", status=1)
    assert problems(run) == {"first": ""} and "interrupted" in run["error"]
    assert not list(phone.path("/data/local/tmp").glob("*/run-*"))


@pytest.mark.parametrize(
    "statement, message",
    [
        ("*(volatile int *)8 = 0", "crashed: Segmentation fault"),
        ('for (;;) __asm__ volatile("")', "hung: no progress in 3 s"),
    ],
)
def test_a_crash_or_a_hang_costs_one_layer(plug_in, tmp_path, monkeypatch, statement, message):
    plug_in(api=21, **VIRTUAL)
    break_gemm(monkeypatch, statement)
    monkeypatch.setattr(runner, "PATIENCE", 2.5)
    result, (run,) = bench_json(tmp_path, "--device", "adb", status=1)
    assert problems(run) == {"first": "", "second": message, "third": ""}
    assert message in result.stdout and "1 layers failed" in result.stderr


@pytest.mark.parametrize(
    "statement, verdict",
    [
        ("__builtin_trap()", "20 FAILED, and the last 80 were not run"),
        ('for (;;) __asm__ volatile("")', "1 FAILED, and the last 99 were not run"),
    ],
)
def test_verify_gives_up_when_every_case_fails(plug_in, monkeypatch, statement, verdict):
    phone = plug_in()
    break_gemm(monkeypatch, statement, when="shape")
    monkeypatch.setattr(runner, "PATIENCE", 2.5)
    monkeypatch.setattr(verify, "_MOST_SECONDS", 600)
    monkeypatch.setattr(verify, "builtin_checks", lambda r: {"neon": [Gemm(1, 1, 1).case()] * 100})
    assert verdict in cli("verify", "--device", "adb", status=1).stdout
    assert phone.pushed.count("jobs") == 2


@pytest.mark.parametrize(
    "fields, target, reason",
    [
        ({}, "arm64-v8a", "a multiply-add takes"),
        (ARM_32, "armeabi-v7a", "a multiply-add takes"),
        (VIRTUAL, "arm64-v8a", "virtual device"),
        ({"properties": {"ro.hardware": "cutf_cvm"}}, "arm64-v8a", "virtual device"),
        ({"abis": ("x86_64", "arm64-v8a")}, "arm64-v8a", "translates ARM code"),
    ],
)
def test_an_emulator_gives_no_speed_whatever_it_claims(plug_in, tmp_path, fields, target, reason):
    plug_in(**fields)
    result, (run,) = bench_json(tmp_path, "--device", "adb", "--target", target)
    assert reason in run["emulation"] and reason in result.stdout
    assert not run["peak_gops"] and "Median" not in result.stdout
    assert [(layer["problem"], layer["speed"]) for layer in run["layers"]] == [("", None)] * 3


@native
@pytest.mark.parametrize(
    "options, cpus, core",
    [
        ([], [7], "cortex-a76 at 300 MHz"),
        (["--cluster", "middle"], [4, 5, 6], "cortex-a76 at 200 MHz"),
        (["--cluster", "little"], [0, 1, 2, 3], "cortex-a55 at 100 MHz"),
        (["--threads", 2], [4, 5, 6, 7], "cortex-a76 at 300 MHz"),
    ],
)
def test_timing_is_pinned_and_its_conditions_recorded(plug_in, tmp_path, options, cpus, core):
    phone = plug_in(clusters=((4, A55, 100), (3, A76, 200), (1, A76, 300)), **NATIVE)
    for zone, (name, reading) in enumerate({"modem": 60000, "cpu-1-0": 41500}.items()):
        phone.set(f"/sys/class/thermal/thermal_zone{zone}/type", name)
        phone.set(f"/sys/class/thermal/thermal_zone{zone}/temp", reading)
    _, (run,) = bench_json(tmp_path, "--device", "adb", *options)
    assert (run["cpus"], run["soc"], run["emulation"]) == (cpus, "Chip 9", "")
    assert run["tier"] in load_target("x86_64").tiers and run["cores"][0].endswith(core)
    for speed in (layer["speed"] for layer in run["layers"]):
        assert (speed["strayed_to"], speed["throttling"]) == ([], "")
        assert (speed["celsius"], speed["sensor"]) == (41.5, "cpu-1-0")
        assert speed["median_us"] == pytest.approx(statistics.median(speed["samples_us"]))
        assert speed["clock_mhz"] > 0 and speed["share_of_peak"] > 0


@native
@pytest.mark.parametrize(
    "fields, file, text, warning",
    [
        ({}, f"{CPUS}/cpu6/cpufreq/scaling_max_freq", 120000, "capped at 120 of 200 MHz"),
        ({}, "/services/thermalservice", "Thermal Status: 2", "thermal status is 2"),
        ({"clusters": ((1, A76, 50000),)}, "/nothing", "", r"ran at \d+ of 50000 MHz"),
        ({"online": 0x3F}, "/nothing", "", "NOT PINNED: ran on CPU 0"),
    ],
)
def test_a_doubtful_time_is_flagged(plug_in, fields, file, text, warning):
    plug_in(**fields, **NATIVE).set(file, text)
    rows = cli("bench", "--device", "adb").stdout.splitlines()[-3:]
    assert all(re.search(f"correct; .*{warning}", row) for row in rows)


@native
def test_what_a_phone_says_stays_text(plug_in, tmp_path):
    plug_in(properties={"ro.product.model": "<b>$(rm x)\x1b[2J"}, **NATIVE)
    result = cli("bench", "--device", "adb", "--report", tmp_path / "report.html")
    assert "<b>$(rm x)?[2J" in result.stdout
    assert "&lt;b&gt;$(rm x)" in (tmp_path / "report.html").read_text()
