"""Cases for the GRU."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from mobilegemm.codegen.ops.recurrent import GRU
from mobilegemm.hardware.isa import Isa
from mobilegemm.layers.gru import GruForm
from mobilegemm.layers.recurrent import Activations
from mobilegemm.measure.cases.recurrent import FUNCTIONS, Recurrent, benchmarks, driver_checks
from mobilegemm.measure.verifying.case import Case, Suite
from mobilegemm.recipes.recipe import Recipe


def _both_resets(inputs: int, hidden: int, **fields: Any) -> list[GruForm]:
    return [GruForm(inputs, hidden, reset_after=after, **fields) for after in (True, False)]


def _kernel_checks(isa: Isa) -> Iterator[Case]:
    """Hidden sizes around one vector and one tile, and each activation in each place."""
    lanes = isa.vector.lanes
    for hidden, inputs, batch in ((1, 3, 3), (lanes, 4, 1), (lanes + 2, 9, 2), (23, 30, 1)):
        after, before = _both_resets(inputs, hidden, direction="bidirectional", clip=1.5)
        yield Recurrent(after, 3, batch).case("gru_small")
        yield Recurrent(replace(before, update_takes_candidate=True), 3, batch).case("gru_small")
    # The small kernel takes only dense inputs.
    sizes = (1, lanes, 2 * lanes + 1, 8 * lanes, 9 * lanes - 1)
    for hidden, batch in zip(sizes, (3, 1, 7, 2, 1), strict=True):
        after, before = _both_resets(5, hidden)
        yield Recurrent(after, 3, batch, x="spaced").case("gru_reset_after")
        yield Recurrent(before, 3, batch, x="spaced").case("gru_gates")
        swapped = replace(before, update_takes_candidate=True)
        yield Recurrent(swapped, 2, batch, x="spaced").case("gru_candidate")
    for index, (gate, candidate) in enumerate(itertools.pairwise([*FUNCTIONS, FUNCTIONS[0]])):
        pairs = (Activations(gate, candidate), Activations(candidate, gate))
        clip = (None, 0.5)[index % 2]
        for form in _both_resets(6, 11, direction="bidirectional", activations=pairs, clip=clip):
            name = f"gru {gate.name} {candidate.name} clip={clip} reset_after={form.reset_after}"
            swapped = replace(form, update_takes_candidate=not form.reset_after)
            yield Recurrent(swapped, 2, 2).case(name=name)


def _checks(recipe: Recipe, isa: Isa) -> Iterator[Case]:
    yield from _kernel_checks(isa)
    yield from driver_checks(GruForm)
    for form in _both_resets(30, 10, projected=True, layers=2):
        yield Recurrent(form, 3, 2, x="padded").case()


SUITES = [
    Suite(
        GRU,
        _checks,
        [*benchmarks(GruForm), Recurrent(GruForm(64, 128, reset_after=False), 100).case()],
    )
]
