"""Names for C and Java, made from any text."""

import re
import unicodedata
from collections.abc import Callable

_LONGEST = 48


class Distinct:
    """Hands out names, and numbers each one that has the same `key` as an earlier one."""

    def __init__(self, key: Callable[[str], str] = str) -> None:
        self._key = key
        self._counts: dict[str, int] = {}

    def take(self, wanted: str) -> str:
        name, key = wanted, self._key(wanted)
        while self._key(name) in self._counts:
            self._counts[key] += 1
            name = f"{wanted}_{self._counts[key]}"
        self._counts[self._key(name)] = 1
        return name


def identifiers(labels: list[tuple[str, str]], reserved_end: str = "") -> list[str]:
    """A lower-case word for each (text, fallback), to go after a prefix.

    They differ in more than underscores, so they stay distinct in upper case and in camel case.
    None has `reserved_end` as its last part.
    """
    distinct = Distinct(lambda name: name.replace("_", ""))

    def plain(text: str) -> str:
        letters = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
        return "_".join(re.findall("[a-z0-9]+", "".join(letters).lower()))[-_LONGEST:].strip("_")

    words = (plain(text) or fallback for text, fallback in labels)
    return [distinct.take(word + "_1" * word.endswith(f"_{reserved_end}")) for word in words]


def camel_case(identifier: str) -> str:
    return "".join(word[:1].upper() + word[1:] for word in identifier.split("_"))
