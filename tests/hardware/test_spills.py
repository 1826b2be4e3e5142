"""Whether the hot loops of every tier stay in registers, by their disassembly."""

import re

import pytest

from hardware.libraries import library
from mobilegemm.codegen.library import library_sources
from mobilegemm.codegen.ops.gemm import tvm_tiles
from mobilegemm.hardware.target import load_target
from mobilegemm.recipes.recipe import Options, Recipe
from mobilegemm.toolchain.build import build, build_sources
from scripts.arm.loops import object_loops

ARM = ["armeabi-v7a", "arm64-v8a"]
TARGETS = [*ARM, "x86", "linux-x86_64"]
TILE = r"\w+_(?:gemm|dot)_\d+x\d+"
PACKING = ("pack_", "quantize_")
"""These take the ends of rows through buffers on the stack."""


def spilling(loops):
    return [(loop.unit, loop.function, loop.spills) for loop in loops if loop.spills]


@pytest.mark.parametrize("target", TARGETS)
def test_every_tile_of_every_tier_keeps_its_vectors_in_registers(loops, target):
    sources = library(target).sources
    kernels = {
        (file.removesuffix(".c"), name)
        for file in sources.units
        for name in re.findall(rf"static void ({TILE})\(", sources.files[file])
    }
    tiles = [loop for loop in loops(target) if (loop.unit, loop.function) in kernels]
    # A tile in half floats has its loop in a function of its own.
    kernels -= {(unit, name[4:]) for unit, name in kernels if name.startswith("add_")}
    assert kernels and kernels == {(loop.unit, loop.function) for loop in tiles}
    if target == "x86":  # whose seven integer registers can't hold every pointer
        tiles = [loop for loop in tiles if any("xmm" in line for line in loop.stack_lines)]
    assert spilling(tiles) == []


@pytest.mark.parametrize("target", [*ARM, "linux-x86_64"])
def test_no_other_straight_loop_spills(loops, target):
    straight = [x for x in loops(target) if x.straight and not x.function.startswith(PACKING)]
    expected = {"gru_small", "lstm_small", "f32_small_2x8", "multiply_stream"}
    assert expected <= {loop.function for loop in straight}
    assert spilling(straight) == []


def test_arm64_has_registers_for_the_activations_too(loops):
    others = [loop for loop in loops("arm64-v8a") if not loop.function.startswith(PACKING)]
    assert {"finish", "store_floats"} <= {loop.function for loop in others}
    assert any(loop.unit.startswith("gru_") and not loop.straight for loop in others)
    assert spilling(others) == []


@pytest.mark.parametrize("abi", ARM)
def test_none_of_tvms_loops_spills(need, abi):
    need("llvm-objdump-19")
    target = load_target(abi)
    objects = build(Recipe(target, Options(toolchain="tvm"))).objects
    found = [x for o in objects if "tvm" in o.stem for x in object_loops(target.arch, o)]
    assert {loop.function for loop in found} >= set(tvm_tiles(target.isas[0]).values())
    assert spilling(found) == []


@pytest.mark.parametrize("target", TARGETS)
def test_a_loop_with_more_sums_than_registers_is_seen_to_spill(need, target):
    need("llvm-objdump-19")
    recipe = library(target).recipe
    isa, sources, sums = recipe.target.isas[-1], library_sources(recipe), range(40)
    sources.files["crowded.c"] = f"""#include "vector_{isa.identifier}.h"
        void crowded(vf *p, const vf *x, int n) {{
          {"".join(f"vf s{i} = p[{i}];" for i in sums)}
          for (; n; n--, x++) {{ {"".join(f"s{i} = vf_madd(s{i}, *x, s{i});" for i in sums)} }}
          {"".join(f"p[{i}] = s{i};" for i in sums)}
        }}"""
    sources.units = {"crowded.c": isa.flags}
    (compiled,) = build_sources(recipe, sources).objects
    (loop,) = object_loops(recipe.target.arch, compiled)
    assert loop.products == len(sums) and loop.spills >= 8
