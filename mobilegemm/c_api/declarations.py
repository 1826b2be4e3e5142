"""The C API as data: its functions, structures and enumerations."""

from collections.abc import Iterator
from typing import NamedTuple


class Variable(NamedTuple):
    """A parameter or a field."""

    type: str
    name: str

    @property
    def is_pointer(self) -> bool:
        return self.type.endswith("*")


class Member(NamedTuple):
    """An enumerator."""

    name: str
    value: int
    comment: str


class Function(NamedTuple):
    result: str
    parameters: tuple[Variable, ...]
    span: range
    """Its characters in the text that was read, with the comments that go before it."""


class Leaf(NamedTuple):
    """One scalar of a call, with the path of names that leads to it from the parameter."""

    path: tuple[str, ...]
    variable: Variable


class Api(NamedTuple):
    functions: dict[str, Function]
    structs: dict[str, tuple[Variable, ...]]
    enums: dict[str, tuple[Member, ...]]

    @staticmethod
    def joined(sections: "list[Api]") -> "Api":
        return Api(
            {name: x for section in sections for name, x in section.functions.items()},
            {name: x for section in sections for name, x in section.structs.items()},
            {name: x for section in sections for name, x in section.enums.items()},
        )

    def value(self, constant: str) -> int:
        return next(m.value for ms in self.enums.values() for m in ms if m.name == constant)

    def input_struct(self, parameter: Variable) -> str | None:
        """The structure that a parameter passes in by pointer, if it does."""
        name = parameter.type.removeprefix("const ").removesuffix(" *")
        return name if parameter.type == f"const {name} *" and name in self.structs else None

    def leaves(self, struct: str) -> Iterator[Leaf]:
        """A structure's scalars in order, including those of nested structures."""
        for field in self.structs[struct]:
            if field.type in self.structs:
                for leaf in self.leaves(field.type):
                    yield Leaf((field.name, *leaf.path), leaf.variable)
            else:
                yield Leaf((field.name,), field)

    def tier_ids(self) -> dict[str, int]:
        """Each tier's value in C, by the name that users write."""
        return {
            member.name.removeprefix("MG_TIER_").lower().replace("_", "-"): member.value
            for member in self.enums["mg_tier"]
            if member.value
        }
