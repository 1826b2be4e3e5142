"""Cases for the LSTM."""

from collections.abc import Iterator
from dataclasses import replace

from mobilegemm.codegen.ops.recurrent import LSTM
from mobilegemm.hardware.isa import Isa
from mobilegemm.layers.lstm import LstmForm
from mobilegemm.layers.recurrent import Activations
from mobilegemm.measure.cases.recurrent import FUNCTIONS, Recurrent, benchmarks, driver_checks
from mobilegemm.measure.verifying.case import Case, Suite
from mobilegemm.recipes.recipe import Recipe


def _kernel_checks(isa: Isa) -> Iterator[Case]:
    """Hidden sizes around one vector and one tile, and each activation in each place."""
    lanes = isa.vector.lanes
    for hidden, inputs, batch in ((1, 3, 3), (lanes, 4, 1), (lanes + 2, 9, 2), (23, 30, 1)):
        form = LstmForm(inputs, hidden, direction="bidirectional", clip=0.4)
        yield Recurrent(form, 3, batch).case("lstm_small")
    # The small kernel takes only dense inputs.
    sizes = (1, lanes, 2 * lanes + 1, 8 * lanes, 9 * lanes - 1)
    for hidden, batch in zip(sizes, (3, 1, 7, 2, 1), strict=True):
        form, width = LstmForm(5, hidden), max(hidden - 2, 1)
        yield Recurrent(form, 3, batch, x="spaced").case("lstm_usual")
        yield Recurrent(replace(form, peepholes=True), 3, batch).case("lstm_any")
        yield Recurrent(replace(form, proj_size=width), 3, batch).case("lstm_narrowed")
    for index in range(len(FUNCTIONS)):
        three = (FUNCTIONS * 2)[index : index + 3]
        both = (Activations(*three), Activations(*reversed(three)))
        form = LstmForm(6, 11, 1, "bidirectional", both, (None, 0.5)[index % 2])
        name = f"lstm {' '.join(function.name for function in three)} clip={form.clip}"
        yield Recurrent(form, 2, 2).case(name=name)
        odd = replace(form, layers=2, proj_size=5, peepholes=True, coupled=index > 1)
        yield Recurrent(odd, 2, 2).case(name=f"{name} proj_size=5 peepholes coupled={odd.coupled}")


def _checks(recipe: Recipe, isa: Isa) -> Iterator[Case]:
    yield from _kernel_checks(isa)
    yield from driver_checks(LstmForm)


SUITES = [Suite(LSTM, _checks, benchmarks(LstmForm))]
