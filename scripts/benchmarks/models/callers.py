"""One model called from C, Java and Python, beside its kernels alone."""

import ctypes
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import jinja2

import mobilegemm as mg
from benchmarks.harness import SAMPLE_SECONDS, best_times
from benchmarks.models import ours
from benchmarks.models.runtimes import Trial, in_place
from mobilegemm.codegen.model import java
from mobilegemm.codegen.model.interface import library_interface
from mobilegemm.hardware.target import host_target
from mobilegemm.recipes.model import ModelFile
from mobilegemm.recipes.recipe import Options, Recipe
from mobilegemm.toolchain.build import build
from mobilegemm.toolchain.cache import cached, digest

_TEMPLATES = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent))
_REPEATS = 200
"""From C, which leaves the cost of ctypes too small to see."""


class Callers:
    def __init__(self, file: ModelFile, trial: Trial) -> None:
        options = Options(models=(file,), aar=True)
        built, (signature,) = (
            build(Recipe(host_target(), options)),
            library_interface((file,)).models,
        )
        self._trial, self._library = trial, built.shared_library()
        self._ports = signature.inputs + signature.outputs
        texts = {name: text for name, text in built.sources.files.items() if name.endswith(".h")}
        texts |= {Path(name).name: text for name, text in java.java_files(options).items()}
        for name in ("loops.c", "Loops.java"):
            template = _TEMPLATES.get_template(f"{name}.j2")
            texts[name] = template.render(ports=self._ports, name=java.class_name(options))

        def fill(folder: Path) -> None:
            with tempfile.TemporaryDirectory() as sources:
                for name, text in texts.items():
                    Path(sources, name).write_text(text)
                c = ["gcc", "-O2", "-shared", "-fPIC", "-Wl,-Bsymbolic", "loops.c"]
                for command in (
                    [*c, built.static_library(), "-o", folder / "loops.so"],
                    ["javac", "-d", "classes", *Path(sources).glob("*.java")],
                    ["jar", "cf", folder / "loops.jar", "-C", "classes", "."],
                ):
                    subprocess.run(command, cwd=sources, check=True)

        self._folder = cached(digest(self._library.parent.name, *texts.values()), fill)

    def _java_times(self, count: int) -> dict[str, float]:
        command = [
            "java",
            f"-Djava.library.path={self._library.parent}",
            "-cp",
            "loops.jar",
            "Loops",
        ]
        printed = subprocess.check_output([*command, str(count)], cwd=self._folder, text=True)
        return dict(
            zip(("Java, buffers", "Java, arrays"), map(float, printed.split()), strict=True)
        )

    def times(self) -> dict[str, float]:
        """Seconds a call."""
        loops, (inputs, outputs) = ctypes.CDLL(str(self._folder / "loops.so")), self._trial.blank()
        loops.create.restype = ctypes.c_void_p
        addresses = [(inputs | outputs)[port.name].ctypes.data for port in self._ports]
        arguments = (
            ctypes.c_void_p(loops.create()),
            (ctypes.c_void_p * len(addresses))(*addresses),
        )
        self._trial.check(in_place(partial(loops.repeat_call, *arguments, 1), inputs, outputs))
        functions = {"kernels": loops.repeat_kernels, "C": loops.repeat_call}
        from_c = {name: partial(f, *arguments, _REPEATS) for name, f in functions.items()}

        model = mg.load(self._library).model
        given = {port.name: inputs[port.name] for port in model.inputs}
        from_python = {
            "model(x, out=y)": ours.checked(model, self._trial).run,
            "model(x)": partial(model, *given.values()),
            "model.run": partial(model.run, given),
        }
        times = best_times(from_c | from_python)
        times |= {name: times[name] / _REPEATS for name in from_c}
        return times | self._java_times(1 + int(SAMPLE_SECONDS / times["C"]))
