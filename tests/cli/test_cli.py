"""The command line's answers to good and bad input."""

import importlib.metadata
import json
import os
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from elf_checks import check_android_library
from support import ROOT, cli, python

import mobilegemm as mg
from mobilegemm.errors import InputError
from mobilegemm.hardware.host import host_platform
from mobilegemm.hardware.target import host_target, load_target
from mobilegemm.recipes.recipe import Recipe
from mobilegemm.toolchain import output
from mobilegemm.toolchain.build import build
from mobilegemm.toolchain.tools import zig

BOARD = 'format = 1\nbased_on = "linux-aarch64"\n'


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_listings(need):
    need("qemu-arm")
    assert "neon-vfpv4" in cli("targets").stdout
    assert "qemu:cortex-a53" in cli("devices").stdout
    assert "qemu-aarch64" in cli("doctor").stdout


def test_help_loads_nothing_heavy():
    code = "import sys, mobilegemm.cli.main; print(*sys.modules)"
    assert not {"numpy", "jinja2", "rich", "msgspec"} & set(python(code).split())


def test_a_build_with_no_model_loads_no_reader_of_models():
    code = "import sys, mobilegemm.toolchain.aar, mobilegemm.toolchain.build; print(*sys.modules)"
    assert "onnx" not in python(code).split()


def test_builds_add_up_in_one_folder(tmp_path):
    cli("build", "--target", "x86", "-o", tmp_path)
    result = cli("build", "--target", "arm64", "--target", "arm64-v8a", "-o", tmp_path)
    assert len(result.stdout.splitlines()) == 1 and "Compiling" in result.stderr
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert list(manifest["libraries"]) == ["arm64-v8a/libmobilegemm.so", "x86/libmobilegemm.so"]
    assert (tmp_path / "x86" / "libmobilegemm.a").read_bytes().startswith(b"!<arch>")


@pytest.mark.parametrize("encoding, newline", [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_users_target_file(need, tmp_path, encoding, newline):
    need("qemu-aarch64")
    file = tmp_path / "carte à moi.toml"
    text = f'{BOARD}tiers = ["portable"]\n[cores.generic]\ndepth = 20\nblock_kb = 2\nrows = 3\n'
    file.write_text(text, encoding, newline=newline)
    assert "portable" in cli("verify", "--target", file, "--device", "qemu").stdout


@pytest.mark.parametrize(
    "text, message",
    [
        ("format = ", "not valid TOML"),
        ("format = 1", "missing required field `os`"),
        (BOARD.replace("1", "2", 1), "`format`"),
        ('format = 1\nbased_on = "mips"', "`based_on` must be one of"),
        (BOARD + "tier = 1", "unknown field `tier`"),
        (BOARD + 'tiers = ["avx2"]', "`tiers` has 'avx2', but aarch64 has portable, neon"),
        (BOARD + 'name = "../up"', "`name`"),
        (BOARD + r'loader = "/lib/\u0000"', "`loader`"),
        (BOARD + 'flags = ["-fplugin=evil.so"]', "`flags[0]`"),
        (BOARD + "[cores.'*/ x']\ndepth = 1\nblock_kb = 1", "`cores`"),
        (BOARD + "[cores.generic]\ndepth = 0\nblock_kb = 1", "depth"),
        (BOARD.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_broken_target_file_is_explained(tmp_path, text, message):
    file = tmp_path / "board.toml"
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    error = cli("build", "--target", file, "-o", tmp_path / "out", status=2).stderr
    assert message in error and "board.toml" in error
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("build --target mips", "unknown target 'mips': use armeabi-v7a"),
        ("build --target absent.toml", "No such file"),
        ("build --target x86 --name my-lib", "must be a C identifier"),
        ("build --target x86 --name c", "taken by the system"),
        ("build --target x86 --name signal", "taken by the system"),
        ("build --target x86 --name run", "makes the name run_"),
        ("build --target x86 --name cpu", "taken by a source file"),
        ("build --target x86 --toolchain ndk", "needs ANDROID_NDK_HOME"),
        ("build --target host --toolchain ndk", "only for Android"),
        ("build --target x86 -o /proc/nowhere", "Choose another place with -o"),
        ("verify --device phone", "unknown device 'phone'"),
        ("verify --device host --target arm64", "use --device qemu"),
        ("verify --device qemu:cortex-a7 --target arm64", "can't run arm64-v8a"),
        ("verify --device qemu:z80", "no CPU named 'z80'"),
    ],
)
def test_bad_usage_names_the_cause(need, monkeypatch, arguments, message):
    need("qemu-aarch64")
    for variable in [name for name in os.environ if name.startswith("ANDROID_NDK")]:
        monkeypatch.delenv(variable)
    assert message in cli(*arguments.split(), status=2).stderr


def test_a_target_without_a_loader_says_so_when_it_is_run(tmp_path):
    file, host = tmp_path / "bare.toml", host_target()
    keys = (f'{key} = "{getattr(host, key)}"' for key in ("os", "arch", "triple"))
    file.write_text("\n".join(["format = 1", 'tiers = ["portable"]', *keys]))
    assert "needs `loader`" in cli("verify", "--target", file, status=2).stderr


def test_no_qemu_gives_the_install_command(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "apt-get install qemu-user" in cli("verify", "--target", "x86", status=1).stderr
    assert "apt-get install qemu-user" in cli("doctor").stdout


def test_doctor_gives_the_install_command_of_the_extra(monkeypatch):
    assert "pip install" not in cli("doctor").stdout
    version = importlib.metadata.version
    monkeypatch.setattr(
        importlib.metadata, "version", lambda name: version(name.replace("tvm", ""))
    )
    assert "pip install 'mobilegemm[tvm]'" in cli("doctor").stdout


def test_an_earlier_build_survives_failures(tmp_path):
    out, bad = tmp_path / "out", tmp_path / "bad.toml"
    cli("build", "--target", "x86", "-o", out)
    (out / "arm64-v8a").write_text("in the way")
    before = snapshot(out)
    bad.write_text(BOARD + 'flags = ["-mno-such-flag"]')
    again = ("build", "--cblas", "-o", out, "--target", "x86", "--target")
    assert "-mno-such-flag" in cli(*again, bad, status=1).stderr
    assert "cannot write" in cli(*again, "arm64", status=2).stderr
    assert snapshot(out) == before


@pytest.mark.parametrize(
    "command, file, data",
    [
        ("generate", "CMakeLists.txt", b"project(mine)"),
        ("build", "include/mobilegemm.h", b"int mine(void);"),
        ("build", "manifest.json", b"{}"),
        ("build", "manifest.json", b'{"format": 2, "libraries": {}}'),
    ],
)
def test_the_users_own_files_are_kept(tmp_path, command, file, data):
    (tmp_path / "include").mkdir()
    (tmp_path / file).write_bytes(data)
    assert file in cli(command, "--target", "x86", "-o", tmp_path, status=2).stderr
    assert snapshot(tmp_path) == {tmp_path / file: data}


@pytest.mark.parametrize("command", ["tune rnnoise", f"merge {ROOT}/tests/samples/tuning-1.toml"])
def test_a_pipe_or_device_is_never_replaced(tmp_path, command):
    os.mkfifo(pipe := tmp_path / "pipe")
    assert "not a plain file" in cli(*command.split(maxsplit=1), "-o", pipe, status=2).stderr
    assert pipe.is_fifo()


def test_builds_at_the_same_time_both_reach_the_manifest(tmp_path, monkeypatch):
    builds = [[build(Recipe(load_target(abi)))] for abi in ("x86", "arm64-v8a")]
    both_have_read, write_files = threading.Barrier(2), output.write_files

    def write_late(*arguments):
        with suppress(threading.BrokenBarrierError):
            both_have_read.wait(1)
        write_files(*arguments)

    monkeypatch.setattr(output, "write_files", write_late)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(output.write_builds, [tmp_path] * 2, builds))
    assert len(json.loads((tmp_path / "manifest.json").read_text())["libraries"]) == 2


def test_an_ndks_tools_are_used(tmp_path, monkeypatch):
    """A folder laid out as an NDK, whose tools are the bundled ones and log their use."""
    tools = tmp_path / "my ndk/toolchains/llvm/prebuilt" / sys.platform / "bin"
    tools.mkdir(parents=True)
    headers = f"-nobuiltininc -isystem '{zig().parent}/lib/include'"
    for name, command in {"clang": f"clang {headers}", "ld.lld": "ld.lld", "llvm-ar": "ar"}.items():
        (tools / name).write_text(f'#!/bin/sh\n: > "$0.used"\nexec \'{zig()}\' {command} "$@"\n')
        (tools / name).chmod(0o755)
    monkeypatch.setenv("ANDROID_NDK_HOME", str(tmp_path / "my ndk"))
    monkeypatch.setenv("MOBILEGEMM_CACHE", str(tmp_path / "cache"))
    cli("build", "--target", "x86", "--toolchain", "ndk", "-o", tmp_path)
    check_android_library(tmp_path / "x86" / "libmobilegemm.so", "x86")
    assert len(list(tools.glob("*.used"))) == 3


@pytest.mark.parametrize("name", ["mg", "MG", "model"])
def test_names_that_resemble_our_own_are_free(tmp_path, name):
    cli("generate", "--target", "x86", "--name", name, "-o", tmp_path)
    assert f" {name}_sgemm(" in (tmp_path / "include" / f"{name}.h").read_text()


@pytest.mark.parametrize("command", ["build", "generate", "verify", "bench", "tune"])
def test_help_says_what_the_files_are_and_offers_only_what_applies(command):
    text = " ".join(cli(command, "--help").stdout.split())
    assert "A MODEL is an .onnx or .tflite file" in text and "A WORKLOAD is a .toml file" in text
    assert "rnnoise" in text
    assert ("--aar" in text) == (command in ("build", "generate"))
    assert ("[MODEL... | WORKLOAD]" in text) == (command != "tune")


@pytest.mark.parametrize(
    "file, data, words",
    [
        ("net.pt", b"PK\x03\x04\x80", "PyTorch file.*torch.onnx.export"),
        ("net.PTH", b"\x80\x02" + bytes(5 << 20), "PyTorch file"),
        ("net.pb", b"\x0a\xff", "TensorFlow graph.*from_frozen_graph"),
        ("net.h5", b"\x89HDF\r\n", "Keras model.*from_keras_model"),
        ("net.ort", b"\x14\0\0\0ORTM", "onnxruntime's own format.*the .onnx file"),
        ("packed.tflite", b"\x1f\x8b\x08", "compressed with gzip.*unpack it"),
        ("hands.task", b"\0\0PK\x03\x04", "MediaPipe bundle.*unzip it"),
        ("renamed.tflite", b"\x89HDF\r\n", "Keras model"),
        ("net", b"PK\x03\x04\x80", "zip archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_frameworks_model_is_named_with_the_way_to_export_it(tmp_path, file, data, words):
    (path := tmp_path / file).write_bytes(data)
    for command in (["inspect"], ["build", "--target", "x86", "-o", tmp_path / "out"]):
        assert re.search(words, cli(*command, path, status=2).stderr)
    with pytest.raises(InputError, match=words):
        mg.compile(path)


def test_no_binary_file_is_to_be_saved_as_text(tmp_path):
    (path := tmp_path / "weights.bin").write_bytes(b"\xcd\xcc\0\0")
    assert "holds binary data" in cli("build", path, "--target", "x86", status=2).stderr


@pytest.mark.parametrize(
    "keys, most",
    [('type = "dense"\noutputs = 1', 133144), ('type = "gru"\nhidden = 1', 16000)],
)
def test_a_layer_that_int8_cannot_hold_is_refused(tmp_path, keys, most):
    file, generate = tmp_path / "wide.toml", ("generate", "--target", "x86", "-o", tmp_path / "out")
    text = f'format = 1\n[[layer]]\nname = "wide"\n{keys}\ninputs = '
    for own, given in (("", "int8"), ('precision = "int8"', "f32")):
        file.write_text(f"{text}{most + 1}\n{own}")
        error = cli(*generate, file, "--precision", given, status=2).stderr
        assert "'wide'" in error and f"at most {most}" in error
    file.write_text(f'{text}{most + 1}\nprecision = "f16"')
    cli(*generate, file, "--precision", "int8")
    file.write_text(f"{text}{most}")
    cli("verify", file, "--precision", "int8")


def tuning_file(path, *keys):
    entry = '[[entry]]\nabi = "{}"\ntier = "{}"\ncore = "generic"\nthreads = 3\n'
    path.write_text("format = 1\n" + "".join(entry.format(*key) for key in keys))
    return path


def test_only_the_tuning_that_a_target_can_use_is_said_to_be_used(tmp_path):
    def said(*tiers):
        file = tuning_file(tmp_path / "tuning.toml", *(("x86", tier) for tier in tiers))
        return cli("generate", "--target", "x86", "--tuning", file, "-o", tmp_path).stderr

    assert said("avx512-vnni").startswith("Tuned on x86: nothing, since generic (avx512-vnni) is")
    assert said("ssse3", "opencl").splitlines() == [
        "Tuned on x86: generic (ssse3)",
        "Not tuned on x86: generic (opencl) needs --opencl",
    ]


def test_python_takes_the_tuning_of_its_own_platform_and_warns_of_any_other(tmp_path):
    code = "import warnings, mobilegemm as mg; warnings.simplefilter('error', UserWarning); "
    code += "print(mg.tuned_threads())"
    file = tuning_file(tmp_path / "tuning.toml", ("-".join(host_platform()), mg.isa()))
    assert python(code, MOBILEGEMM_TUNING=file) == "3\n"
    tuning_file(file, ("x86", "ssse3"))
    for _ in ("cold", "warm"):
        with pytest.raises(AssertionError, match="nothing for `host`: the tuning is for x86"):
            python(code, MOBILEGEMM_TUNING=file)


def test_running_out_of_memory_gives_a_message(monkeypatch, tmp_path):
    monkeypatch.setattr(output, "write_files", lambda *_: bytearray(1 << 60))
    assert "out of memory" in cli("build", "--target", "x86", "-o", tmp_path, status=1).stderr
