"""What a command costs in time and memory."""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

# A child starts with its parent's peak memory, so a small process stands between.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""


class Cost(NamedTuple):
    seconds: float
    """On any core, with those of the programs that it runs."""
    megabytes: float
    """The peak of its largest process."""


def cold_build(*arguments: str | Path) -> Cost:
    """Of `mobilegemm build`, with an empty cache."""
    with tempfile.TemporaryDirectory() as folder:
        build = [sys.executable, "-m", "mobilegemm", "build", *arguments, "-o", f"{folder}/out"]
        printed = subprocess.check_output(
            [sys.executable, "-c", _MEASURE, *build],
            env=os.environ | {"MOBILEGEMM_CACHE": f"{folder}/cache"},
        )
    return Cost(*map(float, printed.split()))


def resident_kilobytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1024
