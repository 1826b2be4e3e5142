"""The loops in which compiled models multiply and add keep everything in registers."""

import pytest

from mobilegemm.codegen.library import library_sources
from mobilegemm.codegen.ops.model import MODEL, model_code
from mobilegemm.hardware.target import load_target
from mobilegemm.recipes.model_files import listed_models
from mobilegemm.recipes.recipe import Options, Recipe
from mobilegemm.toolchain.build import build, build_sources
from mobilegemm.user_input.toml import read_toml
from scripts.arm.loops import hot_loops, object_loops
from scripts.benchmarks.models.networks import export

TARGETS = ["arm64-v8a", "armeabi-v7a", "x86", "linux-x86_64"]
"""Between them, every tier with vectors."""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Dense layers, convolutions of each kind, attention, and cells over a batch."""
    listing = export(tmp_path_factory.mktemp("models"), ["conformer", "crnn", "dualpath", "unet"])
    return tuple(listed_models(listing, read_toml(listing, "model file")))


@pytest.mark.parametrize("name", TARGETS)
def test_no_innermost_product_loop_spills(need, models, name):
    need("llvm-objdump-19")
    recipe = Recipe(load_target(name), Options(models=models))
    loops = [loop for loop in hot_loops(build(recipe)) if loop.function.startswith("product")]
    for isa in MODEL.providers(recipe).values():
        kernels = model_code(recipe).tiers[isa.name].kernels
        products = {kernel.name for kernel in kernels if kernel.name.startswith("product")}
        seen = {loop.function for loop in loops if loop.unit == f"model_{isa.identifier}"}
        # The smallest products have no loop.
        assert seen <= products and len(seen) > len(products) / 2
    assert [(x.unit, x.function, x.products, x.spills) for x in loops if x.spills] == []


@pytest.mark.parametrize("name", ["x86", "linux-x86_64"])
def test_a_loop_with_more_sums_than_registers_is_seen_to_spill_on_x86(need, models, name):
    need("llvm-objdump-19")
    recipe, sums = Recipe(load_target(name), Options(models=models[:1])), range(24)
    sources = library_sources(recipe)
    sources.files["crowded.c"] = f"""typedef float four __attribute__((vector_size(16)));
        void crowded(four *restrict p, const four *x, int n) {{
          {"".join(f"four s{i} = p[{i}];" for i in sums)}
          for (; n; n--, x++) {{ {"".join(f"s{i} += *x * s{i};" for i in sums)} }}
          {"".join(f"p[{i}] = s{i};" for i in sums)}
        }}"""
    sources.units = {"crowded.c": ()}
    (compiled,) = build_sources(recipe, sources).objects
    (loop,) = object_loops(recipe.target.arch, compiled)
    assert loop.products == len(sums) and loop.spills >= 8
