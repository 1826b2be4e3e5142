"""The built-in cases of every operation."""

from mobilegemm.codegen.library import kernel_families
from mobilegemm.discover import modules_in
from mobilegemm.measure import cases
from mobilegemm.measure.verifying.case import Suite
from mobilegemm.recipes.recipe import Recipe


def suites(recipe: Recipe) -> list[Suite]:
    families = kernel_families(recipe)
    every = [suite for module in modules_in(cases) for suite in module.SUITES]
    return [suite for family in families for suite in every if suite.family == family]
