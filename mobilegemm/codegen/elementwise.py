"""The source of one expression's fused kernel."""

from mobilegemm.codegen.library import add_vector_header, base_sources
from mobilegemm.codegen.sources import Sources, render
from mobilegemm.hardware.isa import Isa
from mobilegemm.hardware.target import Target
from mobilegemm.layers.expression import Expression, Input, Node, Number
from mobilegemm.recipes.recipe import Recipe

_SPELLINGS = {
    **{operator: f"{{}} {operator} {{}}" for operator in "+-*/"},
    "min": "vf_min({}, {})",
    "max": "vf_max({}, {})",
    "negate": "-{}",
    "identity": "{}",
    "relu": "vf_relu({})",
    "sigmoid": "vf_sigmoid({})",
    "tanh": "vf_tanh({})",
    "hard_sigmoid": "vf_hard_sigmoid({}, 1.0f / 6)",
}


def evaluate_source(expression: Expression) -> str:
    """Defines `vf evaluate(vf x0, vf x1, ...)`, in C that is also OpenCL C.

    It needs `activations.h`, what that needs, and `vf_select`.
    """
    steps: dict[str, str] = {}

    def spell(node: Node) -> str:
        if isinstance(node, Input):
            return f"x{node.position}"
        if isinstance(node, Number):
            value = f"vf_all({float.fromhex(node.hexadecimal):.8e}f)"
        else:
            value = _SPELLINGS[node.operator].format(*map(spell, node.operands))
        # A part that is repeated is computed once.
        return steps.setdefault(value, f"t{len(steps)}")

    result = spell(expression.tree)
    parameters = ", ".join(f"vf x{index}" for index in range(len(expression.names))) or "void"
    return render("elementwise/evaluate.h.j2", parameters=parameters, steps=steps, result=result)


def elementwise_sources(expression: Expression, target: Target, isa: Isa) -> Sources:
    """A library that exports just `mg_elementwise`, for one tier."""
    sources = base_sources(Recipe(target), ())
    sources.add("core/activations.h")
    sources.add_all("elementwise", "elementwise.h", "tiles.h")
    sources.add(
        "elementwise/kernel.c.j2",
        "",
        isa.flags,
        vector_header=add_vector_header(sources, isa),
        evaluate=evaluate_source(expression),
        inputs=range(len(expression.names)),
    )
    return sources
