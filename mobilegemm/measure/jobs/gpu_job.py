"""Running the CPU's cases through OpenCL: `mg_x` becomes `mg_cl_x`, and operands get buffers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mobilegemm.c_api.api import Api, Variable
from mobilegemm.measure.jobs.job import Job, Placed, Pointer, Settings

_BUILD_SECONDS = 50
"""What a slow driver may take to build the programs of one call."""


class GpuJob(Job):
    """A device buffer is exactly as large as the memory that it mirrors."""

    def __init__(self, api: Api, settings: Settings) -> None:
        super().__init__(api, settings)
        assert settings.gpu is not None
        self._placed: dict[int, Placed] = {}
        self._mirrors: dict[int, Pointer] = {}
        self._gpu = gpu = settings.gpu
        texts = {"library": gpu.library, "device": gpu.device}
        options = {name: self.buffer(text.encode() + b"\0") for name, text in texts.items() if text}
        # Built programs stay with the shared device, from one job to the next.
        cell = self.buffer()
        self.call("mg_cl_device_shared", options=options, device=cell)
        self._cleanup.append(("mg_cl_device_destroy", {"device": cell.stored}))
        self._device = cell.stored

    def place(self, view: Any) -> Placed:
        placed = super().place(view)
        self._placed[placed.pointer.buffer] = placed
        return placed

    def _whole(self, buffer: int) -> dict[str, Any]:
        return {"data": Pointer(buffer), "size": len(self._placed[buffer].memory)}

    def _view(self, pointer: Pointer) -> dict[str, Any]:
        if pointer.buffer not in self._mirrors:
            whole = self._whole(pointer.buffer)
            mirror = self.create("mg_cl_buffer", "buffer", device=self._device, size=whole["size"])
            self._mirrors[pointer.buffer] = mirror
            self.call("mg_cl_write", to={"buffer": mirror}, **whole)
        return {"buffer": self._mirrors[pointer.buffer], "offset": pointer.offset}

    def _scalars(self, variables: tuple[Variable, ...], values: Mapping[str, Any]) -> list[Any]:
        views = {
            variable.name: self._view(value.pointer)
            for variable in variables
            if "mg_cl_view" in variable.type
            and isinstance(value := values.get(variable.name), Placed)
        }
        return super()._scalars(variables, {**values, **views})

    def call(
        self, function: str, check: Callable[[int], object] | None = None, /, **arguments: Any
    ) -> None:
        name = "mg_cl_" + function.removeprefix("mg_cl_").removeprefix("mg_")
        super().call(name, check, **arguments)

    def context(self) -> dict[str, Any]:
        """Calls wait, so that their times are whole and their faults are their own."""
        chosen = {"variant": self._gpu.variant_constant, "schedule": self.settings.gpu_schedule}
        return {"device": self._device, "wait": True, **chosen}

    def with_scratch(
        self, context: dict[str, Any], query: str, /, **arguments: Any
    ) -> dict[str, Any]:
        return context

    def read(self, pointer: Pointer, check: Callable[[bytes], str | None]) -> None:
        if mirror := self._mirrors.get(pointer.buffer):
            self.call("mg_cl_read", **{"from": {"buffer": mirror}}, **self._whole(pointer.buffer))
        super().read(pointer, check)

    def text(self, topic: str, check: Callable[[str], str | None]) -> None:
        """Fetches one of the device's texts."""
        size = 1024
        text = self.buffer(bytes(size))
        self.call("mg_cl_device_text", device=self._device, topic=topic, text=text, size=size)
        self.read(text, lambda reply: check(reply.partition(b"\0")[0].decode(errors="replace")))

    @property
    def slow_seconds(self) -> float:
        return super().slow_seconds + _BUILD_SECONDS

    def finish(self, patience: float = 0, cpus: Sequence[int] = (), warm_up_ms: int = 0) -> bytes:
        """The first problem is held back to the end, where the driver's own reason can join it."""
        problems: list[str] = []

        def holding(check: Callable[[bytes], str | None]) -> Callable[[bytes], None]:
            return lambda reply: problems.extend(filter(None, [check(reply)]))

        def explained(failure: str) -> str | None:
            first = next(iter(problems), None)
            return f"{first}: {failure}" if first and failure and "OpenCL" in first else first

        self.text("MG_CL_FAILURE", explained)
        self.checks[:-1] = map(holding, self.checks[:-1])
        return super().finish(patience, cpus, warm_up_ms)
