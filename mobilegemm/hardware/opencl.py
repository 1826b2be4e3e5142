"""The OpenCL back end's variants and knobs."""

import os
from dataclasses import dataclass

from mobilegemm.errors import InputError

# Arm's own library uses 4 x 4 tiles on Mali, whose threads have few registers. An Adreno reads
# weights through its texture cache, and makes the most of each texel with a taller tile.
SCHEDULES = {
    "generic": {"rows": 8, "quads": 2, "group": 128, "busy": 256},
    "mali": {"rows": 4, "quads": 1, "group": 64, "busy": 256},
    "adreno": {"rows": 8, "quads": 1, "group": 128, "busy": 512},
}
"""Each variant's `mg_cl_schedule`."""
VARIANTS = tuple(SCHEDULES)

KNOBS = {
    "rows": (2, 4, 8),
    "quads": (1, 2),
    "group": (32, 64, 128, 256),
    "busy": (64, 128, 256, 512, 1024, 2048),
}
"""The fields of `mg_cl_schedule`, with the values that `tune` tries."""


@dataclass(frozen=True)
class Gpu:
    """Which device to open, and the variant to run. What is left empty is chosen by the library."""

    library: str = ""
    device: str = ""
    variant: str = ""

    @staticmethod
    def from_environment() -> "Gpu":
        library, device, variant = (
            os.environ.get(f"MOBILEGEMM_OPENCL_{name}", "").strip()
            for name in ("LIBRARY", "DEVICE", "VARIANT")
        )
        if variant.lower() not in ("", *VARIANTS):
            raise InputError(
                f"MOBILEGEMM_OPENCL_VARIANT is {variant!r}, but must be "
                f"one of {', '.join(VARIANTS)}"
            )
        return Gpu(library, device, variant.lower())

    @property
    def variant_constant(self) -> str:
        return f"MG_CL_{self.variant.upper() or 'BY_NAME'}"
