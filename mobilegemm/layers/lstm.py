"""The one form that every framework's LSTM is converted to.

Each weight and bias has the rows of i (input), then o (output), f (forget) and g (candidate):

    i = gate(Wi x + Ri h + Pi * c + biases)       f = gate(Wf x + Rf h + Pf * c + biases)
    c = f * c + i * candidate(Wg x + Rg h + biases)
    o = gate(Wo x + Ro h + Po * c + biases)       with the new c
    h = o * output(c)                             and then h = Wp h, if there is a `proj_size`
"""

from dataclasses import dataclass

from mobilegemm.layers.recurrent import Form, Weights


@dataclass(frozen=True, kw_only=True)
class LstmForm(Form):
    kind = "lstm"
    gates = 4

    proj_size: int = 0
    """What h is narrowed to, unless it is 0."""
    peepholes: bool = False
    coupled: bool = False
    """f = 1 - i"""

    @property
    def states(self) -> dict[str, int]:
        return {"h": self.proj_size or self.hidden, "c": self.hidden}

    def shapes(self, cell: int) -> dict[str, tuple[int, ...]]:
        shapes = super().shapes(cell)
        if self.proj_size:
            shapes["proj_weight"] = (self.proj_size, self.hidden)
        if self.peepholes:
            shapes["peepholes"] = (3 * self.hidden,)
        return shapes


class LstmWeights(Weights[LstmForm]):
    pass
