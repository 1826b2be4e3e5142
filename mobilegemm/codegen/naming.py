"""Giving generated code the user's name in place of ours."""

import re

from mobilegemm.codegen.sources import Sources
from mobilegemm.errors import InputError
from mobilegemm.spec.recipe import DEFAULT_NAME, Options

HEADER = f"{DEFAULT_NAME}.h"
# Comments and strings match as empty words.
_WORDS = re.compile(r'/\*.*?\*/|"(?:\\.|[^"\\\n])*"|(\w+)', re.S)


def c_string(text: str) -> str:
    """A literal for any text. What `--name` would replace is escaped too."""
    unsafe = rb"[^\w/:. -]|(?<=mg|MG)_|(?<=mobilegemm)\."
    escaped = re.sub(unsafe, lambda match: rb"\%03o" % match[0][0], text.encode())
    return f'"{escaped.decode()}"'


def renamed(sources: Sources, options: Options) -> Sources:
    """Replaces `mg` in every symbol and macro, and the public header's file name."""
    if options.name == DEFAULT_NAME:
        return sources
    header = f"{options.name}.h"
    if header.lower() in sources.files:
        raise InputError(f"--name {options.name!r} is taken by a source file; choose another")
    spellings = {"mg_": f"{options.prefix}_", "MG_": f"{options.prefix.upper()}_", HEADER: header}

    def rename(text: str) -> str:
        return re.sub(rf"\b(mg_|MG_|{re.escape(HEADER)})", lambda m: spellings[m[0]], text)

    words = set(_WORDS.findall("\n".join(sources.files.values())))
    ours = {word for word in words if word[:3] in spellings}
    if taken := (words - ours) & set(map(rename, ours)):
        raise InputError(
            f"--name {options.name!r} makes the name {min(taken)}, which the code has another "
            "use for; choose another"
        )
    files = {rename(file): rename(text) for file, text in sources.files.items()}
    blobs = {rename(file): data for file, data in sources.blobs.items()}
    return Sources(sources.flags, files, sources.units, blobs)
