"""The cases that the GRU and the LSTM share: those of their driver, and of each precision."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mobilegemm.codegen.byte_kernels import I8
from mobilegemm.codegen.operation import Family
from mobilegemm.codegen.ops.gemm import F16, F16_COMPUTE
from mobilegemm.hardware.isa import Isa
from mobilegemm.hardware.peaks import Arithmetic
from mobilegemm.layers.gru import GruForm
from mobilegemm.layers.lstm import LstmForm
from mobilegemm.layers.recurrent import DIRECTIONS, Activation, Form, Weights
from mobilegemm.layers.recurrent_fields import weight_fields
from mobilegemm.measure.jobs.job import Job
from mobilegemm.measure.verifying.case import LAYOUTS, Case, Suite, changes, laid_out, title
from mobilegemm.recipes.recipe import Recipe
from mobilegemm.reference import gru, lstm
from mobilegemm.reference.recurrent import as_computed
from mobilegemm.runtime.arrays import element_strides

FUNCTIONS = [
    *map(Activation, ("sigmoid", "tanh", "relu", "identity")),
    Activation("hard_sigmoid", 0.2, 0.4),
]
_REFERENCES = {"gru": gru.GRU, "lstm": lstm.LSTM}


def _without_subnormal_halves(weights: Weights[Form]) -> Weights[Form]:
    """While denormals are flushed, qemu's x86 reads such halves as zeros, which no CPU does."""
    for cell in weights.cells:
        for values in vars(cell).values():
            if values is not None:
                values[np.abs(values) < np.finfo(np.float16).tiny] = 0
    return weights


@dataclass(frozen=True)
class Recurrent:
    """Layouts are as `laid_out` spells them."""

    form: Form
    frames: int = 1
    batch: int = 1
    precision: str = "f32"
    stored: str = "f32"
    step: bool = False
    """Whether each frame is a call of `step`. The main call is then the last of them."""
    x: str = "dense"
    y: str = "dense"
    h: str = "dense"
    """Of the state. An LSTM's c has it too."""
    batch_first: bool = False
    h0: bool = True
    lengths: tuple[int, ...] | None = None
    scratch: bool = True
    weights: Weights[Form] | None = None
    """Of this form. The default is PyTorch's initial ones."""

    def case(self, kernel: str = "", name: str = "", **settings: Any) -> Case:
        form = self.form
        changed = changes(form, type(form)(form.inputs, form.hidden))
        changed |= changes(self, Recurrent(form, self.frames, self.batch), "weights") | settings
        name = name or title(
            f"{form.kind} {self.frames}x{self.batch}x{form.inputs}x{form.hidden}", changed
        )
        operations = form.frame_operations * self.batch * (1 if self.step else self.frames)
        arithmetic: Arithmetic = "int8" if self.precision == "int8" else "float"
        return Case(name, self, kernel, operations, settings, arithmetic)

    def _sequence(self, values: NDArray[Any], layout: str) -> NDArray[Any]:
        if self.batch_first:
            return laid_out(values.swapaxes(0, 1), layout).swapaxes(0, 1)
        return laid_out(values, layout)

    def __call__(self, job: Job, rng: np.random.Generator) -> None:
        form, sizes = self.form, (self.frames, self.batch)
        weights = self.weights or _without_subnormal_halves(Weights.random(form, rng))
        x = self._sequence(rng.standard_normal((*sizes, form.inputs), np.float32), self.x)
        y = self._sequence(np.full((*sizes, form.outputs), np.nan, np.float32), self.y)
        state = {
            name: laid_out(rng.random((form.cells, self.batch, size), np.float32) - 0.5, self.h)
            for name, size in form.states.items()
        }
        lengths = None if self.lengths is None else np.array(self.lengths, np.int32)
        for row, length in enumerate(self.lengths or ()):
            x[length:, row] = np.nan
        initial = [part if self.h0 or self.step else None for part in state.values()]
        rounding = (self.stored, self.precision), self.precision == "int8" and not job.settings.gpu
        output, *finals = as_computed(
            _REFERENCES[form.kind], weights, x, initial, lengths, *rounding
        )

        fields = job.place_arrays(weight_fields(weights, self.precision, self.stored))
        prefix, context = f"mg_{form.kind}", job.context()
        layer = {form.kind: job.create(prefix, form.kind, weights=fields, context=context)}
        if self.scratch:
            size = {"frames": 1 if self.step else self.frames, "batch": self.batch}
            context = job.with_scratch(context, f"{prefix}_scratch_size", **layer, **size)

        if self.step:
            placed = job.place_arrays(state)
            named = placed if "c" in placed else {"state": placed["h"]}
            for frame in range(self.frames):
                result = job.place(y[frame])
                operands = {"batch": self.batch, "x": job.place(x[frame]), "y": result, **named}
                job.main_call(f"{prefix}_step", **layer, **operands, context=context)
                job.expect(result, output._replace(values=output.values[frame]))
        else:
            views, layout = {"x": x, "y": y}, "dense" if self.h == "dense" else "padded+reversed"
            for name, part in state.items():
                views[name] = laid_out(np.full(part.shape, np.nan, np.float32), layout)
                views |= {f"{name}0": part} if self.h0 else {}
            placed = job.place_arrays(views)
            structs: dict[str, Any] = {"sequences": {"frames": self.frames, "batch": self.batch}}
            for name, view in views.items():
                struct = structs.setdefault("memory" if name[0] == "c" else "sequences", {})
                struct |= {name: placed[name], f"{name}_strides": _strides(view)}
            if lengths is not None:
                structs["sequences"]["lengths"] = job.place(lengths)
            job.main_call(f"{prefix}_run_strided", **layer, **structs, context=context)
            job.expect(placed["y"], output)
        for name, final in zip(state, finals, strict=True):
            job.expect(placed[name], final)


def _strides(view: NDArray[Any]) -> dict[str, int]:
    return dict(zip(("outer", "batch", "feature"), element_strides(view), strict=True))


def _two_stages(form: Form) -> Form:
    """The variant of a form whose frames take two products."""
    if isinstance(form, LstmForm):
        return replace(form, proj_size=(2 * form.hidden + 2) // 3)
    assert isinstance(form, GruForm)
    return replace(form, reset_after=False)


def driver_checks(kind: type[Form]) -> Iterator[Case]:
    for direction, layers in itertools.product(DIRECTIONS, (1, 3)):
        form = kind(7, 10, layers, direction)
        staged = _two_stages(form)
        yield Recurrent(form, 5, 4, lengths=(3, 0, 4, 1), y="padded", h="transposed").case()
        yield Recurrent(staged, 40, 3, x="spaced", batch_first=True, h0=False).case(guard="start")
        yield Recurrent(form, 4, 2, lengths=(3, 3), y="padded", batch_first=True).case()
    small = kind(9, 13)
    for layout in LAYOUTS:
        yield Recurrent(small, 4, 3, x=layout, y=layout, h=layout).case()
    yield Recurrent(small, 3, 3, h0=False).case()
    yield Recurrent(_two_stages(small), 4, 3, lengths=(4, 0, 2), h="padded").case()
    for hidden in (1, 3, 9, 13, 17):  # with so many inputs, they are projected without padding
        form = kind(400, hidden)
        yield Recurrent(form if hidden < 10 else _two_stages(form), 3, 2).case()
    yield Recurrent(small, 3, 51, lengths=tuple(row % 4 for row in range(51))).case()
    yield Recurrent(kind(4, 70), 30, 2, scratch=False).case()
    yield Recurrent(kind(4, 99, direction="bidirectional"), 30, scratch=False).case()
    for batch in (2, 3):  # these look ahead too, unless their lengths differ
        form = kind(4, 75, direction="bidirectional")
        yield Recurrent(form, 52, batch).case()
        yield Recurrent(form, 6, batch, lengths=(3, 6, 5)[:batch]).case()
    for form in (small, _two_stages(small)):
        yield Recurrent(replace(form, layers=2), 3, 2, step=True).case()
    yield Recurrent(small, 2, step=True, scratch=False).case(guard="start")
    for frames, batch, inputs, hidden in (0, 2, 3, 4), (2, 0, 3, 4), (2, 2, 0, 4), (2, 2, 3, 0):
        yield Recurrent(kind(inputs, hidden, layers=2), frames, batch).case()
    for layers in (1, 2):
        yield Recurrent(kind(40, 32, layers, "bidirectional"), 18, 7).case(threads=3)
    yield Recurrent(kind(200, 20), 50).case(threads=2)
    for stored in ("f16", "int8"):
        yield Recurrent(_two_stages(kind(20, 24, 2, "bidirectional")), 3, 2, stored=stored).case()


def benchmarks(kind: type[Form]) -> list[Case]:
    return [
        *(Recurrent(kind(size, size), step=True).case() for size in (24, 64, 256)),
        Recurrent(kind(64, 128), 100).case(),
        Recurrent(kind(8, 8), 33, 4).case(),
        Recurrent(kind(200, 200), 10, 16).case(),
    ]


def _precision_checks(kind: type[Form], precision: str, recipe: Recipe, isa: Isa) -> Iterator[Case]:
    stored = precision.removesuffix("-compute")
    for staged in (lambda form: form, _two_stages):
        yield Recurrent(staged(kind(21, 99)), 4, 1, precision).case()
        yield Recurrent(staged(kind(21, 13)), 2, 9, precision, stored, step=True).case()
    stacked = kind(20, 24, 2, "bidirectional")
    yield Recurrent(stacked, 5, 3, precision, x="spaced", lengths=(5, 0, 2), scratch=False).case()
    yield Recurrent(kind(0, 16), 2, 2, precision).case()


def _precision_suite(kind: type[Form], family: Family, precision: str) -> Suite:
    timed = (
        Recurrent(kind(256, 256), 1, 1, precision, step=True),
        Recurrent(kind(64, 128), 100, 1, precision),
    )
    return Suite(family, partial(_precision_checks, kind, precision), [x.case() for x in timed])


SUITES = [
    _precision_suite(kind, family, precision)
    for kind in (GruForm, LstmForm)
    for family, precision in ((F16, "f16"), (F16_COMPUTE, "f16-compute"), (I8, "int8"))
]
