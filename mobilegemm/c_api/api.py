"""The C API, read from the headers in `templates/api`.

Those headers are the only description of each function's arguments. The runner's calls, the job
format, the ctypes signatures and the shim's table all derive from them. So a field or a parameter
is a number, a structure or a pointer, never an array, and each enumerator has an explicit value.
"""

from functools import cache, lru_cache

from mobilegemm.c_api.declarations import Api as Api
from mobilegemm.c_api.declarations import Function as Function
from mobilegemm.c_api.declarations import Variable as Variable
from mobilegemm.resources import TEMPLATES


@lru_cache(maxsize=64)
def parse_api(section: str) -> Api:
    """What one or more of the header's sections declare."""
    # Imported here, since a warm start parses nothing.
    from mobilegemm.c_api.reader import read_api

    return read_api(section)


@cache
def section_api(file: str) -> Api:
    """What one file of `templates/api` declares."""
    return parse_api((TEMPLATES / "api" / file).read_text(encoding="utf-8"))


@cache
def whole_api() -> Api:
    """Every function that a general library can have."""
    sections = [section_api(path.name) for path in sorted((TEMPLATES / "api").glob("*.h"))]
    return Api.joined(sections)


def tier_constant(name: str) -> str:
    return "MG_TIER_" + name.upper().replace("-", "_")


def tier_ids() -> dict[str, int]:
    return section_api("core.h").tier_ids()
