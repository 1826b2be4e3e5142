"""Starting up, building, and memory over a long run."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

import mobilegemm as mg
from benchmarks.cost import cold_build, resident_kilobytes
from benchmarks.features.gemm import normal
from benchmarks.harness import Report, pin
from mobilegemm.hardware.target import ANDROID_ABIS

FIRST_CALL = "import numpy as np, mobilegemm as mg; a = np.ones((8, 8), 'f'); mg.gemm(a, a)"


def seconds(*arguments: str, repeats: int = 1, **environment: str) -> float:
    """The quickest of several runs of Python."""

    def once() -> float:
        start = time.perf_counter()
        command = [sys.executable, *arguments]
        subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)
        return time.perf_counter() - start

    return min(once() for _ in range(repeats))


def startup(report: Report) -> None:
    extra = seconds("-c", FIRST_CALL, repeats=15) - seconds("-c", "import numpy", repeats=15)
    print(f"== import and the first call, beyond NumPy's import: {extra * 1000:.0f} ms")
    print(
        f"== mobilegemm --help: {seconds('-m', 'mobilegemm', '--help', repeats=10) * 1000:.0f} ms"
    )


def builds(report: Report) -> None:
    pin(2)
    for target in (*ANDROID_ABIS, "host"):
        with tempfile.TemporaryDirectory() as folder:
            command = ("-m", "mobilegemm", "build", "--target", target, "-o", folder)
            cold, cached = (
                seconds(*command, repeats=n, MOBILEGEMM_CACHE=f"{folder}/cache") for n in (1, 3)
            )
            size = next(Path(folder, target).glob("*.so")).stat().st_size
            verify = seconds(
                "-m", "mobilegemm", "verify", "--target", target, MOBILEGEMM_CACHE=f"{folder}/cache"
            )
        print(
            f"== {target}: {size / 1024:.0f} KB; cold build {cold:.1f} s, cached {cached:.2f} s;",
            f"verify {verify:.1f} s",
        )


def memory(report: Report) -> None:
    gru = mg.GRU.from_onnx(normal(1, 96, 32) / 6, normal(1, 96, 32) / 6)
    x, h, weight = normal(1, 32), np.zeros((1, 1, 32), np.float32), normal(64, 32)
    for name, calls, call in (
        ("steps", 1_000_000, lambda: gru.step(x, h)),
        ("layers made, called and dropped", 20_000, lambda: mg.Linear(weight)(x)),
    ):
        peaks = []
        for count in (1000, calls):
            for _ in range(count):
                call()
            peaks.append(resident_kilobytes())
        print(f"== resident memory after {calls:,} {name}: {peaks[1] - peaks[0]:+.0f} KB")


def large_model(report: Report) -> None:
    """Prints what a 100 MB table costs to build for every ABI."""
    pin(os.cpu_count() or 1)
    table = onnx.numpy_helper.from_array(normal(102400, 256), "table")
    x = helper.make_tensor_value_info("x", onnx.TensorProto.INT64, [16])
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [16, 256])
    nodes = [helper.make_node("Gather", ["table", "x"], ["y"])]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        onnx.save(helper.make_model(helper.make_graph(nodes, "lookup", [x], [y], [table])), path)
        cost = cold_build(path, "--aar", "--target", "all")
    print(
        f"== a 100 MB table for four ABIs: {cost.seconds:.1f} CPU seconds, {cost.megabytes:.0f} MB"
    )


FEATURES = {"startup": startup, "builds": builds, "memory": memory, "large-model": large_model}
