"""Giving a library the user's name in place of ours.

The C is written with `mg_` names, and is compiled against a header that has them. Under `--name`,
each unit starts with a list of lines such as `#define mg_gemm kws_gemm`. The list has the library's
inner names too, since a static library shows those to the linker. The app gets a header of its own,
from the same templates with its prefix filled in.
"""

import re
from collections.abc import Collection

from mobilegemm.c_api.api import Api
from mobilegemm.codegen.sources import Sources
from mobilegemm.errors import InputError
from mobilegemm.recipes.recipe import DEFAULT_NAME, Options

HEADER = f"{DEFAULT_NAME}.h"
NAMES, MODEL_NAMES = "symbol_names.h", "model_names.h"
"""The lists. A model's names change with its weights, so they are kept from the kernels' units."""
# Comments and strings match as empty words.
_WORDS = re.compile(r'/\*.*?\*/|"(?:\\.|[^"\\\n])*"|(\w+)', re.S)
_MACROS = re.compile(r"^#define (\w+)", re.M)


def is_renamed(options: Options) -> bool:
    return options.prefix != "mg"


def symbol(name: str, options: Options) -> str:
    """What the linker knows one of our `mg_` names as."""
    return options.prefix + name.removeprefix("mg")


def with_prefix(template: str, prefix: str) -> str:
    """A template of the public header, in which `mg_` and `MG_` stand for the app's prefix."""
    spellings = {"mg_": f"{prefix}_", "MG_": f"{prefix.upper()}_"}
    return re.sub(r"\b(mg|MG)_", lambda match: spellings[match[0]], template)


def add_names(sources: Sources, options: Options, api: Api, of_models: Collection[str]) -> None:
    """Writes both lists, once `sources` has all of its C. `of_models` are the models' functions."""
    text = "\n".join(sources.files.values())
    words, macros = set(_WORDS.findall(text)), set(_MACROS.findall(text)) - api.functions.keys()
    names = {x: symbol(x, options) for x in sorted(words - macros) if x.startswith("mg_")}
    if taken := words & set(names.values()):
        raise InputError(
            f"--name {options.name!r} makes the name {min(taken)}, which the code has another "
            "use for; choose another"
        )
    if of_models:
        sources.add("core/names.h.j2", MODEL_NAMES, names={x: names.pop(x) for x in of_models})
    sources.add("core/names.h.j2", NAMES, names=names)
