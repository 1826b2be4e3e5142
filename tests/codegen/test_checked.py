"""The checked build, in which MG_ASSERT traps, and the release, which holds none of it.

The host's tiers are checked with the sanitizers, in test_c.py.
"""

import io
import re

from elftools.elf.elffile import ELFFile
from msgspec.structs import replace
from support import failures

from mobilegemm.codegen.library import library_sources
from mobilegemm.devices.local import Host
from mobilegemm.devices.qemu import Qemu
from mobilegemm.hardware.target import host_target, load_target
from mobilegemm.measure.cases.gemm import Gemm
from mobilegemm.recipes.recipe import Recipe
from mobilegemm.toolchain.build import build_sources

CHECKED = ("-DMG_CHECKED",)


def built(target, flags, edit=str):
    recipe = Recipe(target)
    sources = library_sources(recipe)
    sources.flags += flags
    sources.files = {name: edit(text) for name, text in sources.files.items()}
    return build_sources(recipe, sources)


def oldest_tier(target):
    return replace(target, tiers=target.tiers[:1])


def test_arm64_keeps_every_precondition(need):
    target = load_target("arm64-v8a")
    need(target.emulator.program)
    assert failures(Qemu(), built(target, CHECKED)) == []


def test_only_a_checked_build_stops_at_a_broken_precondition():
    def with_no_depth(text):
        """The driver's float tiles are told to sum no products."""
        return text.replace("tile->depth = block->depth.count;", "tile->depth = 0;")

    target = oldest_tier(host_target())
    checks = {target.tiers[0]: [Gemm(40, 50, 60).case()]}
    ((_, release),) = failures(Host(), built(target, (), with_no_depth), checks)
    ((_, checked),) = failures(Host(), built(target, CHECKED, with_no_depth), checks)
    assert checked.problem.startswith("crashed") and "values are wrong" in release.problem


def code_of(build):
    elf = ELFFile(io.BytesIO(build.shared_library().read_bytes()))
    return elf.get_section_by_name(".text").data()


def test_a_release_holds_no_code_for_them():
    def without_asserts(text):
        return re.sub(r"^ +MG_ASSERT\([^;]*\);$", "", text, flags=re.M)

    target = oldest_tier(load_target("arm64-v8a"))
    bare = built(target, (), without_asserts)
    assert [name for name, text in bare.sources.files.items() if "MG_ASSERT(" in text] == [
        "internal.h"
    ]
    assert code_of(built(target, ())) == code_of(bare) != code_of(built(target, CHECKED))
