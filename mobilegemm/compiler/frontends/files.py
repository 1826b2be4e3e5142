"""Reading a model's file and the names in it, whatever its format."""

import os
from pathlib import Path

from mobilegemm.errors import InputError
from mobilegemm.recipes.model import MOST_FILE_BYTES
from mobilegemm.user_input.terminal import printable


def decoded(name: str | bytes) -> str:
    """A name in a file need not be UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def shown(name: str | bytes) -> str:
    """Cut short, so it is for showing and not for finding."""
    return printable(decoded(name)[:180], "\ufffd")


def model_bytes(path: Path, form: str) -> bytes:
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > MOST_FILE_BYTES:
                limit = MOST_FILE_BYTES >> 20
                raise InputError(f"{path}: this {form} file can be at most {limit} MB")
            data = file.read(MOST_FILE_BYTES)
    except OSError as error:
        raise InputError(f"{path}: cannot read this {form} file: {error.strerror}") from None
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the model; run `git lfs pull`")
    return data
