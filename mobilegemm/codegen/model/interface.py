"""What a library's models take and give, under the names that C and Java know them by."""

import hashlib
import itertools
import json
import math
from dataclasses import dataclass, replace
from typing import Any, Literal
from urllib.parse import quote

import numpy as np

from mobilegemm import __version__
from mobilegemm.compiler.model import read_model
from mobilegemm.spec.identifiers import camel_case, identifiers
from mobilegemm.spec.model import ModelFile

Kind = Literal["input", "output", "state"]
_KINDS: tuple[Kind, ...] = ("input", "output", "state")
_STACK_BYTES = 8192


def comment(name: str) -> str:
    """Any name, with nothing that C or Java could read as more than a comment."""
    return quote(name[:180], safe="/: ", errors="replace")


@dataclass(frozen=True)
class Port:
    name: str
    kind: Kind
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    identifier: str
    """Distinct among the library's ports of its kind."""
    number: int
    """Its place among those."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def comment(self) -> str:
        return f"{comment(self.name)}: {self.dtype.name} ({', '.join(map(str, self.shape))})"

    @property
    def constant(self) -> str:
        return f"{self.kind}_{self.identifier}".upper()

    @property
    def parameter(self) -> str:
        """The prefix keeps it from being a keyword or a macro."""
        return f"{self.kind.removesuffix('put')}_{self.identifier}"

    @property
    def c_parameter(self) -> str:
        element = {"float32": "float", "bool": "uint8_t"}.get(
            self.dtype.name, f"{self.dtype.name}_t"
        )
        return f"{'const ' * (self.kind == 'input')}{element} *{self.parameter}"

    @property
    def java_name(self) -> str:
        return camel_case(f"{self.kind}_{self.identifier}")

    @property
    def java_parameter(self) -> str:
        return self.kind.removesuffix("put") + camel_case(self.identifier)

    @property
    def java_element(self) -> str:
        integers = {1: "byte", 2: "short", 4: "int", 8: "long"}
        return "float" if self.dtype.kind == "f" else integers[self.dtype.itemsize]


@dataclass(frozen=True)
class Signature:
    name: str
    identifier: str
    """Empty for a library's only model."""
    inputs: list[Port]
    outputs: list[Port]
    states: list[Port]
    multiply_adds: int
    prefix: str = "mg"
    """Of each name that it spells for the header."""

    @property
    def comment(self) -> str:
        return comment(self.name)

    @property
    def summary(self) -> str:
        inputs, outputs = (
            ", ".join(f"{p.name} {p.shape}" for p in x) for x in (self.inputs, self.outputs)
        )
        return f"{inputs} to {outputs}, in float32, with {self.multiply_adds:,} multiply-adds"

    @property
    def function(self) -> str:
        return f"{self.prefix}_run_{self.identifier}".removesuffix("_")

    @property
    def method(self) -> str:
        return f"run{camel_case(self.identifier)}"

    @property
    def c_parameters(self) -> list[str]:
        ports = self.inputs + self.outputs
        return [f"{self.prefix}_model *model", *(port.c_parameter for port in ports)]


@dataclass(frozen=True)
class Interface:
    models: list[Signature]
    digest: str
    """Of the models' files and options, so every target of one build has the same."""
    stack_bytes: int = _STACK_BYTES

    @property
    def states(self) -> list[Port]:
        return [state for model in self.models for state in model.states]

    def with_prefix(self, prefix: str) -> "Interface":
        return replace(self, models=[replace(model, prefix=prefix) for model in self.models])

    def description(self) -> str:
        """The JSON that the library gives to those who load it."""

        def listed(ports: list[Port]) -> list[dict[str, object]]:
            return [{"name": p.name, "type": p.dtype.name, "shape": p.shape} for p in ports]

        models = [
            {"name": m.name, "multiply_adds": m.multiply_adds}
            | {"inputs": listed(m.inputs), "outputs": listed(m.outputs), "states": listed(m.states)}
            for m in self.models
        ]
        return json.dumps({"models": models}, separators=(",", ":"))


def library_interface(files: tuple[ModelFile, ...]) -> Interface:
    models, several = list(map(read_model, files)), len(files) > 1
    names = identifiers([(model.name, "model") for model in models]) if several else [""]
    ports: dict[tuple[int, Kind], list[Port]] = {}
    for kind in _KINDS:
        found = [(n, x) for n, model in enumerate(models) for x in getattr(model.graph, f"{kind}s")]
        # A state's number and its size are both constants, so no name may end as a size's does.
        words = identifiers([(f"{names[n]} {x.name}", kind) for n, x in found], reserved_end="size")
        for (n, x), word, number in zip(found, words, itertools.count()):
            ports.setdefault((n, kind), []).append(
                Port(x.name, kind, x.shape, x.dtype, word, number)
            )
    signatures = [
        Signature(
            model.name,
            names[n],
            ports.get((n, "input"), []),
            ports.get((n, "output"), []),
            ports.get((n, "state"), []),
            model.graph.multiply_adds,
        )
        for n, model in enumerate(models)
    ]
    contents = " ".join([__version__, *(model.digest for model in models)])
    return Interface(signatures, hashlib.sha256(contents.encode()).hexdigest()[:16])
