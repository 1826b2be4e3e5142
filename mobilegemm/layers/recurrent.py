"""What the GRU and the LSTM share: a stack of cells, each one direction of one layer."""

from dataclasses import dataclass
from typing import ClassVar, Generic, Literal, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from mobilegemm.c_api.api import Api

Floats = NDArray[np.float32]
Direction = Literal["forward", "reverse", "bidirectional"]
DIRECTIONS: tuple[Direction, ...] = ("forward", "reverse", "bidirectional")


@dataclass(frozen=True)
class Activation:
    name: str
    slope: float = 1 / 6
    offset: float = 0.5
    """Only the hard sigmoid has these: it is `slope * x + offset`, clamped to [0, 1]."""


@dataclass(frozen=True)
class Activations:
    gate: Activation = Activation("sigmoid")
    candidate: Activation = Activation("tanh")
    output: Activation = Activation("tanh")
    """Of an LSTM's c. A GRU has none."""


@dataclass(frozen=True, eq=False)
class Cell:
    """Its weights, of which each but the last two has H rows for each gate."""

    input_weight: Floats | None
    """None where the input is projected."""
    recurrent_weight: Floats
    input_bias: Floats
    recurrent_bias: Floats
    proj_weight: Floats | None = None
    """(proj_size, H), if an LSTM has one."""
    peepholes: Floats | None = None
    """(3H,), if an LSTM has them."""


@dataclass(frozen=True)
class Form:
    """Everything about a stack but the values of its weights."""

    kind: ClassVar[str]
    """As in the C API's names."""
    gates: ClassVar[int]

    inputs: int
    hidden: int
    layers: int = 1
    direction: Direction = "forward"
    activations: tuple[Activations, Activations] = (Activations(), Activations())
    """Of each layer's first cell, and of its second if it is bidirectional."""
    clip: float | None = None
    """Bounds the sums that the gates and the candidate activate."""

    @property
    def states(self) -> dict[str, int]:
        """The features of each array of the state, by its name."""
        return {"h": self.hidden}

    @property
    def width(self) -> int:
        """Of one cell's output."""
        return self.states["h"]

    @property
    def directions(self) -> int:
        return 2 if self.direction == "bidirectional" else 1

    @property
    def cells(self) -> int:
        return self.layers * self.directions

    @property
    def outputs(self) -> int:
        return self.directions * self.width

    def cell_inputs(self, cell: int) -> int:
        return self.inputs if cell < self.directions else self.outputs

    def is_reversed(self, cell: int) -> bool:
        return self.direction == "reverse" or cell % self.directions == 1

    def shapes(self, cell: int) -> dict[str, tuple[int, ...]]:
        """Of the fields of `Cell` that this one has."""
        rows = self.gates * self.hidden
        return {
            "input_weight": (rows, self.cell_inputs(cell)),
            "recurrent_weight": (rows, self.width),
            "input_bias": (rows,),
            "recurrent_bias": (rows,),
        }

    @property
    def frame_operations(self) -> int:
        """Multiplies and adds in the products of one frame of one sequence."""
        shapes = (shape for cell in range(self.cells) for shape in self.shapes(cell).values())
        return sum(2 * shape[0] * shape[1] for shape in shapes if len(shape) == 2)

    def beyond_int8(self, api: Api) -> str | None:
        """Describes a size that is too large for int8 on the CPU, if one is."""
        if max(self.inputs, self.outputs) > (most := api.value("MG_MOST_STACK_INPUTS")):
            return (
                f"it has {self.inputs} inputs and {self.outputs} outputs, "
                f"but an int8 {self.kind.upper()} may have at most {most} of each"
            )
        return None


_Form = TypeVar("_Form", bound=Form, covariant=True)


@dataclass(frozen=True, eq=False)
class Weights(Generic[_Form]):
    form: _Form
    cells: tuple[Cell, ...]
    """Layer by layer, forward first: the order of the state's first axis."""

    @classmethod
    def random(cls, form: _Form, rng: np.random.Generator) -> Self:  # type: ignore[misc]
        """Drawn as PyTorch draws a new layer's."""
        bound = max(form.hidden, 1) ** -0.5

        def cell(index: int) -> Cell:
            shapes = form.shapes(index).items()
            drawn = {key: rng.uniform(-bound, bound, x).astype(np.float32) for key, x in shapes}
            return Cell(drawn.pop("input_weight", None), **drawn)

        return cls(form, tuple(map(cell, range(form.cells))))
