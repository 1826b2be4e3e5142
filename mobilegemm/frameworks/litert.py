"""LiteRT, the optional package that has TFLite's schema and its interpreter."""

import importlib
from pathlib import Path
from typing import Any

from mobilegemm.errors import InputError
from mobilegemm.frameworks.foreign_models import first_bytes

IDENTIFIER = b"TFL3"
"""A TFLite file's second four bytes."""
SUFFIXES = (".tflite", ".lite")


def is_tflite(path: Path) -> bool:
    """By its suffix, or by its content under any other name."""
    return path.suffix.lower() in SUFFIXES or first_bytes(path)[4:] == IDENTIFIER


def litert_module(name: str) -> Any:
    try:
        return importlib.import_module(f"ai_edge_litert.{name}")
    except ModuleNotFoundError:
        raise InputError(
            "a TFLite file needs LiteRT; install it with: pip install 'mobilegemm[tflite]' "
            "(in a checkout, pip install '.[tflite]')"
        ) from None
