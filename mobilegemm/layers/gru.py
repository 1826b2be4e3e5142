"""The one form that every framework's GRU is converted to.

Each weight and bias has the rows of z (update), then r (reset), then c (candidate):

    z = gate(Wz x + Rz h + biases)         r = gate(Wr x + Rr h + biases)
    c = candidate(Wc x + bWc + r * (Rc h + bRc))      with the reset after
    c = candidate(Wc x + bWc + Rc (r * h) + bRc)      with the reset before
    h = z * h + (1 - z) * c                or, if the update takes the candidate, h and c swapped
"""

from dataclasses import dataclass

from mobilegemm.layers.recurrent import Form, Weights


@dataclass(frozen=True, kw_only=True)
class GruForm(Form):
    kind = "gru"
    gates = 3

    reset_after: bool = True
    update_takes_candidate: bool = False
    projected: bool = False
    """The first layer has no input weight, since its `3 * hidden` inputs are W x already."""

    def shapes(self, cell: int) -> dict[str, tuple[int, ...]]:
        shapes = super().shapes(cell)
        if self.projected and cell < self.directions:
            del shapes["input_weight"]
        return shapes


class GruWeights(Weights[GruForm]):
    pass
