"""What Android's linker and store require of each library."""

import json
import re
import zipfile

import pytest
from elf_checks import check_android_library, exported
from elftools.dwarf.callframe import FDE
from elftools.elf.elffile import ELFFile
from support import ROOT, cli, run

from mobilegemm.c_api.api import whole_api
from mobilegemm.hardware.target import ANDROID_ABIS, load_target
from mobilegemm.recipes.recipe import Recipe
from mobilegemm.toolchain.build import build


@pytest.mark.parametrize("abi", ANDROID_ABIS)
def test_android_library(tmp_path, abi):
    cli("build", "--target", abi, "-o", tmp_path)
    library = tmp_path / abi / "libmobilegemm.so"
    check_android_library(library, abi)
    header = (tmp_path / "include" / "mobilegemm.h").read_text()
    assert exported(library) == {f for f in whole_api().functions if f"{f}(" in header}
    entry = json.loads((tmp_path / "manifest.json").read_text())["libraries"][
        f"{abi}/{library.name}"
    ]
    assert entry["bytes"] == library.stat().st_size
    assert not abi.startswith("arm") or entry["bytes"] < 200 * 1024


def test_name_and_cblas(tmp_path, need):
    cli("build", "--target", "arm64", "--name", "kws", "--cblas", "-o", tmp_path)
    library = tmp_path / "arm64-v8a" / "libkws.so"
    check_android_library(library, "arm64-v8a", prefix="kws", also={"cblas_sgemm"})
    assert {"kws_sgemm", "cblas_sgemm"} <= exported(library)
    symbols = run(need("llvm-nm-19"), "-gjU", library.with_suffix(".a"))
    assert set(re.findall(r"^(?!kws_)\w+$", symbols, re.M)) == {"cblas_sgemm"}
    assert not re.search(r"\b(mg|MG)_", (tmp_path / "include" / "kws.h").read_text())


def test_the_symbols_copy_matches_the_shipped_one(tmp_path, need):
    cli("build", "--target", "arm64", "-o", tmp_path)
    shipped, full = (
        run(need("llvm-readelf-19"), "-nS", folder / "arm64-v8a" / "libmobilegemm.so")
        for folder in (tmp_path, tmp_path / "symbols")
    )
    assert re.search("Build ID: .*", shipped)[0] in full
    assert ".debug_line" in full and ".symtab" in full
    assert ".debug" not in shipped and ".symtab" not in shipped


def test_the_first_armv7_tier_has_neon_and_nothing_from_vfpv4(need):
    """qemu's Cortex-A9 would run a fused multiply-add, but the chip traps."""
    objects = build(Recipe(load_target("armeabi-v7a"))).objects
    code = {o.stem: run(need("llvm-objdump-19"), "-d", "--mcpu=cortex-a15", o) for o in objects}
    assert re.search(r"vmla\.f32\tq", code["f32_neon"])
    assert "vfma" in code["f32_neon_vfpv4"]
    for name, text in code.items():
        if "_neon_" not in name:
            assert not re.search(r"\t(vfn?m[as]|[su]div|vcvt\S*f16)", text), name


@pytest.mark.parametrize("abi", ANDROID_ABIS)
def test_a_crash_report_can_unwind_through_every_function(need, abi):
    built = build(Recipe(load_target(abi)))
    listing = run(need("llvm-nm-19"), "--defined-only", built.shared_library(strip=False))
    functions = {int(x, 16) for x in re.findall(r"^(\w+) [tT] (?!in_order)", listing, re.M)}
    assert len(functions) > 100
    with built.shared_library().open("rb") as file:
        elf = ELFFile(file)
        segments = {segment["p_type"] for segment in elf.iter_segments()}
        if abi == "armeabi-v7a":
            assert "PT_ARM_EXIDX" in segments
            table = elf.get_ehabi_infos()[0]
            entries = [table.get_entry(index) for index in range(table.num_entry())]
            # An entry reaches to the next, and the last one marks the end of the code.
            assert all(entry.unwindable for entry in entries[:-1])
            assert entries[0].function_offset <= min(functions)
        else:
            assert "PT_GNU_EH_FRAME" in segments
            frames = [x for x in elf.get_dwarf_info().EH_CFI_entries() if isinstance(x, FDE)]
            assert functions <= {frame["initial_location"] for frame in frames}


def test_the_archive_declares_every_opencl_library_that_the_loader_tries(tmp_path):
    cli("build", "--target", "x86", "--opencl", "--aar", "-o", tmp_path)
    with zipfile.ZipFile(tmp_path / "mobilegemm.aar") as archive:
        manifest = archive.read("AndroidManifest.xml").decode()
    declared = re.findall(r'-library android:name="(.+?)" android:required="false"', manifest)
    driver = (ROOT / "templates" / "opencl" / "cl_driver.c").read_text()
    tried = re.search(r"__ANDROID__.*?names\[\] = \{(.*?)\}", driver, re.S)[1]
    assert set(declared) == set(re.findall('"(.+?)"', tried))
    assert {"libOpenCL.so", "libOpenCL-pixel.so", "libOpenCL-car.so"} <= set(declared)


def test_no_template_has_a_pragma_that_ndk_r23_refuses():
    """Its clang is 12, older than any that the tests have. MG_UNROLL suits every compiler."""
    templates = (ROOT / "templates").glob("*/*.*")
    assert [x.name for x in templates if "GCC unroll" in x.read_text()] == ["internal.h"]
