"""Reading the TOML files that users write."""

import codecs
import re
import tomllib
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import msgspec

from mobilegemm.errors import InputError

MOST_BYTES = 4 << 20

BACKSLASHES = "a backslash between double quotes starts an escape, so write a path with /"
_CAUSES = {
    "hex value|Unescaped '.' in a string": BACKSLASHES,
    "Expected '=' after a key": "a key that holds a colon, a slash or a space needs quotes",
    "initial character for a key|Unclosed inline table": (
        "a table in braces must be on one line, with no comma at its end"
    ),
}
"""The usual one behind each of these complaints of the parser's."""

T = TypeVar("T")


def _quoted_line(data: bytes, error: Exception) -> str:
    """With escapes, since the cause is often a pasted character that looks like another."""
    found = re.search(r"\(at line (\d+), column \d+\)\Z", str(error))
    lines = data.decode("utf-8-sig").replace("\r\n", "\n").split("\n")
    return f": {lines[int(found[1]) - 1][:100]!a}" if found else ""


def read_toml(path: Path, kind: str) -> dict[str, Any]:
    """`kind` names the file in messages, as in "target file"."""
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read this {kind}: {error.strerror}") from None
    if b"\0" in data and not data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(f"{path} holds binary data, but a {kind} is TOML text in UTF-8")
    if len(data) > MOST_BYTES:
        raise InputError(f"{path}: a {kind} can be at most {MOST_BYTES >> 20} MB")
    try:
        table = tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path}: this {kind} is not UTF-8; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        problem = f"{error}{_quoted_line(data, error)}"
        problem += "".join(f"; {x}" for words, x in _CAUSES.items() if re.search(words, str(error)))
        raise InputError(f"{path}: this {kind} is not valid TOML: {problem}") from None
    # First, since a later format's other keys would give a misleading message.
    if isinstance(version := table.get("format"), int) and version > 1:
        raise InputError(
            f"{path}: `format` is {version}, but this mobilegemm reads format 1; upgrade it"
        )
    return table


def _choices(hint: object) -> list[object]:
    if get_origin(hint) is Literal:
        return list(get_args(hint))
    return [choice for part in get_args(hint) for choice in _choices(part)]


def _advice(message: str, model: type) -> str:
    """What would have been right, for a mistake in one of the model's own keys."""
    hints = {field.name: field.type for field in msgspec.structs.fields(model)}
    if re.fullmatch(r"Object contains unknown field `[^`]*`", message):
        return f"; the keys are {', '.join(hints)}"
    if message == "Object missing required field `format`":
        return "; start the file with `format = 1`"
    key = re.search(r" - at `(\w+)`\Z", message)
    if key and message.startswith("Expected `array`, got `object`"):
        return f"; start each with [[{key[1]}]]"
    choices = _choices(hints.get(key[1])) if key else []
    return f"; use {' or '.join(map(repr, choices))}" if choices else ""


def convert(table: object, model: type[T], where: object) -> T:
    """Checks a table against its model. A mistake is reported with `where` and the key."""
    try:
        return msgspec.convert(table, model)
    except msgspec.ValidationError as error:
        message = str(error).replace("`$.", "`")
        raise InputError(f"{where}: {message}{_advice(message, model)}") from None
