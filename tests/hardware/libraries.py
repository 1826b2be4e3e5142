"""Each target's general library and its hot loops, found once for all the tests that read them."""

from functools import cache

from mobilegemm.hardware.target import load_target
from mobilegemm.recipes.recipe import Recipe
from mobilegemm.toolchain.build import build
from scripts.arm.loops import hot_loops


@cache
def library(target):
    return build(Recipe(load_target(target)))


@cache
def loops_of(target):
    return hot_loops(library(target))
