"""Data flows one way between the packages."""

import re

from support import ROOT

ORDER = [
    "spec",
    "reference",
    "compiler",
    "codegen",
    "toolchain",
    "runtime",
    "devices",
    "measure",
    "cli",
]


def test_a_package_imports_only_those_before_it():
    for index, package in enumerate(ORDER):
        for path in (ROOT / "mobilegemm" / package).rglob("*.py"):
            imported = re.findall(r"(?:from|import) mobilegemm\.(\w+)", path.read_text())
            assert not set(imported) & set(ORDER[index + 1 :]), path
